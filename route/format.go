package route

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route/connectfmt"
)

// Format is how a column is written. All but Raw and Registry are those of Kafka Connect's converters.
type Format string

const (
	// Raw is the value as Postgres prints it.
	Raw Format = ""
	// String is StringConverter's for keys and values, and SimpleHeaderConverter's for headers.
	String Format = "string"
	// JSON and JSONSchema are JsonConverter's, without and with schemas.
	JSON       Format = "json"
	JSONSchema Format = "json-schema"
	// Registry is for values only. Routing leaves them as Raw does, and names the subject under which they are to be encoded.
	Registry Format = "registry"
	// BinaryOr, before JSON or JSONSchema, makes an exception for a bytea column, whose bytes go as they are.
	BinaryOr Format = "binary-or-"
)

func (f Format) isJSON() bool { return strings.Contains(string(f), string(JSON)) }

// HasSchema reports whether the format writes a schema beside each value.
func (f Format) HasSchema() bool { return strings.HasSuffix(string(f), string(JSONSchema)) }

// forKeyOrValue is the format that applies to a column of this type.
func (f Format) forKeyOrValue(columnType uint32, modes connectfmt.Modes) Format {
	if f == Registry || columnType == pgtype.ByteaOID && modes.Binary == "" && f != JSON && f != JSONSchema {
		return Raw
	}
	return f
}

// formatted is a column with its format. Its conversion is nil for Raw.
type formatted struct {
	field
	format     Format
	conversion *connectfmt.Column
}

// columnDefs describe the table as it is today, so they may lack a column that an older row has.
type columnDefs []event.ColumnDef

// named returns the zero ColumnDef if the table has no such column.
func (all columnDefs) named(name string) event.ColumnDef {
	if i := slices.IndexFunc(all, func(d event.ColumnDef) bool { return d.Name == name }); i >= 0 {
		return all[i]
	}
	return event.ColumnDef{}
}

// format chooses a column's conversion. A row is written with the type and modifier that it was inserted with, so that
// waiting through a migration does not change its record. If the format cannot write the column, format returns a problem
// together with a conversion to text, so that the row can still be routed and parked.
func (all columnDefs) format(column field, modifier int32, format Format, modes connectfmt.Modes, flag string) (formatted, *problem.Error) {
	if format == Raw || column.Name == "" {
		return formatted{field: column}, nil
	}
	asText := connectfmt.NewColumn(event.ColumnDef{Column: event.Column{Type: pgtype.TextOID}}, modes)
	if column.member != "" {
		return formatted{column, format, asText}, nil // The column's default and NOT NULL say nothing of a member.
	}
	today := all.named(column.Name)
	if column.index < 0 {
		// The column is NULL because it did not exist, so its default and its NOT NULL did not either.
		today.NotNull, today.Default = false, ""
		return formatted{column, format, cmp.Or(connectfmt.NewColumn(today, modes), asText)}, nil
	}
	def := event.ColumnDef{Column: column.Column, Modifier: -1}
	// Today's definition applies if the type is the same. All user-defined types count as the same, since their OIDs can
	// differ between the databases that a row was read from.
	if min(today.Type, event.FirstUserOID) == min(column.Type, event.FirstUserOID) {
		def = today
	}
	if modifier != event.UnknownModifier {
		def.Modifier = modifier
	}
	if conversion := connectfmt.NewColumn(def, modes); conversion != nil {
		return formatted{column, format, conversion}, nil
	}
	if !modes.Time.CanWrite(def.Type) {
		return formatted{column, format, asText}, problem.New(problem.Setup, "--time-mode %s cannot write the column %s",
			modes.Time, sqltext.Identifier(column.Name)).
			WithFix("set --time-mode to adaptive, microseconds or isostring if consumers can read that, or route another column")
	}
	// The column may since have been given a type that the format can write. A value that does not fit it is parked.
	if conversion := connectfmt.NewColumn(today, modes); conversion != nil {
		return formatted{column, format, conversion}, nil
	}
	return formatted{column, format, asText}, problem.New(problem.Setup, "%s %s cannot write the column %s, whose type is %s",
		flag, format, sqltext.Identifier(column.Name), cmp.Or(def.TypeName, "no longer the table's")).
		WithFix("use a column of a type that docs/configuration.md lists under Formats, or set %s raw", flag)
}

func (f formatted) convert(values [][]byte) (connectfmt.Value, *event.Fault) {
	value, ok := f.conversion.Convert(f.text(values))
	if !ok {
		detail := "holds a value that the format " + string(f.format) +
			" cannot write, such as NaN or infinity; insert the event again with another, and discard this one"
		return connectfmt.Value{Text: f.text(values)}, f.fault(event.Invalid, detail)
	}
	return value, nil
}

// schemaOf returns the schema for a value. For a NULL it is always optional, because a row can be older than its column's
// NOT NULL.
func (f formatted) schemaOf(value connectfmt.Value) *connectfmt.Schema {
	if value.Text != nil || f.conversion.Schema.Optional {
		return &f.conversion.Schema
	}
	optional := f.conversion.Schema
	optional.Optional = true
	return &optional
}

func (f *formatted) write(values [][]byte) ([]byte, *event.Fault) {
	if f.conversion == nil {
		return f.stored(values)
	}
	value, fault := f.convert(values)
	if !f.format.isJSON() {
		return value.Text, fault
	}
	document := value.AppendJSON(nil)
	if f.format.HasSchema() {
		document = f.schemaOf(value).Wrap(document)
	}
	return document, fault
}

// CheckTypes refuses a table with a column whose type the settings cannot use.
func CheckTypes(settings Settings, defs []event.ColumnDef) error {
	router, err := New(settings, "", defs...)
	if err != nil {
		return err
	}
	layout := &event.Layout{}
	for _, column := range defs {
		layout.Columns = append(layout.Columns, column.Column)
	}
	columns := router.newPlan(layout, event.Position{}).fixed
	if columns.unwritable != nil {
		return columns.unwritable
	}
	return columns.checkPartitionAndTimestamp()
}
