package route

import (
	"slices"
	"strconv"
	"strings"
)

// These are the flags that name columns.
const (
	idFlag           = "--id-column"
	keyFlag          = "--key-column"
	payloadFlag      = "--payload-column"
	topicFlag        = "--topic"
	headerFlag       = "--header"
	envelopeFlag     = "--envelope"
	envelopeNameFlag = "--envelope-name"
	subjectFlag      = "--subject"
	partitionFlag    = "--partition-column"
	timestampFlag    = "--timestamp-column"
	typeFlag         = "--type-column"
	headersFlag      = "--headers-column"
	traceFlag        = "--trace-column"
)

// ColumnUse is a column, and the flag that asks for it.
type ColumnUse struct {
	Name, Flag string
	// Optional is set for a column that is used only where the table has it.
	Optional bool
	// Member is set if only that member of the column is read.
	Member Member
	// label tells apart the columns of a flag that names several.
	label string
}

// Reference names the value that is read.
func (u ColumnUse) Reference() Reference { return Reference{u.Name, u.Member} }

// role says what the column is used for. It stays the same when the setting moves to another column, but not when it moves
// to another member: a column that held the key cannot stand in for one that holds a document with the key.
func (u ColumnUse) role() string {
	return strings.TrimSpace(u.Flag+" "+u.label) + string(u.Member)
}

// RequiredColumns lists, once each, the columns that the table must have.
func (s Settings) RequiredColumns() []string {
	var names []string
	for _, column := range s.Required() {
		if !slices.Contains(names, column.Name) {
			names = append(names, column.Name)
		}
	}
	return names
}

// Required lists each use of a column that the table must have.
func (s Settings) Required() []ColumnUse {
	return slices.DeleteFunc(s.Uses(), func(use ColumnUse) bool { return use.Optional })
}

// Uses lists each use of a column.
func (s Settings) Uses() []ColumnUse {
	uses := []ColumnUse{
		{Name: s.IDColumn, Flag: idFlag}, {Name: s.KeyColumn, Member: s.KeyMember, Flag: keyFlag}, {Name: s.PayloadColumn, Flag: payloadFlag},
	}
	uses = append(uses, templateUses(s.Topic, topicFlag)...)
	for _, header := range s.Headers {
		uses = append(uses, ColumnUse{Name: header.Column, Member: header.Member, Flag: headerFlag, label: header.Name})
	}
	for _, placement := range s.Envelope {
		uses = append(uses, ColumnUse{Name: placement.Column, Member: placement.Member, Flag: envelopeFlag, label: placement.Name})
	}
	uses = append(uses, templateUses(s.EnvelopeName, envelopeNameFlag)...)
	uses = append(uses, templateUses(s.Subject, subjectFlag)...)
	uses = append(uses,
		ColumnUse{Name: s.PartitionColumn, Flag: partitionFlag},
		ColumnUse{Name: s.TimestampColumn, Flag: timestampFlag},
		ColumnUse{Name: s.TypeColumn, Member: s.TypeMember, Flag: typeFlag, Optional: true},
		ColumnUse{Name: s.HeadersColumn, Member: s.HeadersMember, Flag: headersFlag, Optional: true},
		ColumnUse{Name: s.TraceColumn, Flag: traceFlag, Optional: true})
	return slices.DeleteFunc(uses, func(use ColumnUse) bool { return use.Name == "" })
}

func templateUses(template, flag string) (uses []ColumnUse) {
	parts, _ := subjectGrammar.split(template) // That takes every kind of template. New reports a bad one.
	constant := rewriteTemplate(template, func(Reference) string { return "" })
	for _, part := range parts {
		if part.Column != "" {
			uses = append(uses, ColumnUse{Name: part.Column, Member: part.Member, Flag: flag, label: constant + " " + strconv.Itoa(len(uses)+1)})
		}
	}
	return uses
}

// rewriteTemplate replaces what stands in each pair of braces.
func rewriteTemplate(template string, replace func(Reference) string) string {
	parts, err := subjectGrammar.split(template)
	if err != nil {
		return template
	}
	var text strings.Builder
	for _, part := range parts {
		if part.Column == "" {
			text.WriteString(part.text)
		} else {
			text.WriteString("{" + replace(part.Reference) + "}")
		}
	}
	return text.String()
}

// Renamed returns the settings with each column's name passed through rename. Templates come back with every
// column in quotes, so two results are Equal however their columns were spelled.
func (s Settings) Renamed(rename func(column string) string) Settings {
	for _, name := range []*string{
		&s.IDColumn, &s.KeyColumn, &s.PayloadColumn, &s.TypeColumn, &s.HeadersColumn, &s.PartitionColumn, &s.TimestampColumn, &s.TraceColumn,
	} {
		if *name != "" {
			*name = rename(*name)
		}
	}
	for _, template := range []*string{&s.Topic, &s.EnvelopeName, &s.Subject} {
		*template = rewriteTemplate(*template, func(r Reference) string { return Reference{rename(r.Column), r.Member}.quoted() })
	}
	for _, placements := range []*[]Placement{&s.Headers, &s.Envelope} {
		var renamed []Placement
		for _, placement := range *placements {
			placement.Column = rename(placement.Column)
			renamed = append(renamed, placement)
		}
		*placements = renamed
	}
	return s
}
