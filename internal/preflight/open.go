// Package preflight checks a relay before a command relies on it. Open compares the settings with the head and the
// table. Check then answers "is this relay sound?": whether its stream can go on without having missed an event.
package preflight

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Outbox is what Postgres says about one relay that `init` has made, and about the table that its settings name today.
type Outbox struct {
	Head *store.Head
	// Slot is the relay's slot as it was just before Head was read, or nil if there was none.
	Slot     *replication.Slot
	SlotName string

	// The other fields are set by Open, and not by Read.
	Table   *replication.Table
	Rows    store.OutboxTable
	Columns Columns
	// Declared holds the column definitions that route.New needs.
	Declared []event.ColumnDef
}

// RequireHead reads the head, and fails with advice if `init` has not made this relay.
func RequireHead(ctx context.Context, ledger *store.Store, cfg config.Config) (*store.Head, error) {
	head, err := ledger.Head(ctx)
	if err == nil && head == nil {
		return nil, noRelay(ctx, ledger, cfg)
	}
	return head, err
}

// WithRelay is database.WithStore for work that needs a relay that `init` has made.
func WithRelay(ctx context.Context, cfg config.Config, work func(*store.Store) error) error {
	return database.WithStore(ctx, cfg, func(ledger *store.Store) error {
		if _, err := RequireHead(ctx, ledger, cfg); err != nil {
			return err
		}
		return work(ledger)
	})
}

// ReadIfAny reads the slot and the head, and not the table. Head is nil if `init` has not made this relay.
//
// The slot must be read first. A running relay always writes the head before it moves the slot, so a slot that was read
// earlier is never ahead of the head unless something else has moved it. In the other order, the relay could move both
// between the two reads, and a sound relay would seem to have a gap.
func ReadIfAny(ctx context.Context, ledger *store.Store, cfg config.Config) (*Outbox, error) {
	o := &Outbox{SlotName: cfg.Slot}
	err := o.ReadSlot(ctx, ledger.Conn())
	if err == nil {
		o.Head, err = ledger.Head(ctx)
	}
	return o, err
}

// Read is ReadIfAny for a command that cannot work before `init`.
func Read(ctx context.Context, ledger *store.Store, cfg config.Config) (*Outbox, error) {
	o, err := ReadIfAny(ctx, ledger, cfg)
	if err == nil && o.Head == nil {
		err = noRelay(ctx, ledger, cfg)
	}
	return o, err
}

// ReadSlot reads the slot again. After Read, that is safe only for the holder of the relay's lock, whose head cannot move.
func (o *Outbox) ReadSlot(ctx context.Context, db replication.Querier) (err error) {
	o.Slot, err = replication.InspectSlot(ctx, db, o.SlotName)
	return err
}

// Open reads the slot, the head and the table. It refuses settings that belong to another relay, and a table that
// lacks a column that they name.
func Open(ctx context.Context, ledger *store.Store, cfg config.Config) (*Outbox, error) {
	o, err := Read(ctx, ledger, cfg)
	if err != nil {
		return nil, err
	}
	head := o.Head
	table, err := replication.InspectTable(ctx, ledger.Conn(), cfg.Table)
	if err != nil {
		return nil, err
	}
	if err := checkSameRelay(cfg, head, table); err != nil {
		return nil, err
	}
	if table == nil {
		return nil, problem.New(problem.Setup, "the outbox %s no longer exists", head.Table).
			WithFix("if it was renamed, pass the new name as --table; otherwise create it again and run `cdcrelay recover`")
	}
	o.Table = table
	if o.Columns, err = InspectColumns(ctx, ledger.Conn(), head, table); err != nil {
		return nil, err
	}
	if err := cmp.Or(o.Columns.checkIDColumn(cfg, head, table), o.Columns.checkRenames(cfg, head, table)); err != nil {
		return nil, err
	}
	if o.Rows, err = MapColumns(cfg, table); err != nil {
		return nil, err
	}
	if err := checkGenerated(ctx, ledger.Conn(), cfg, head, table); err != nil {
		return nil, err
	}
	if o.Declared, err = Declarations(ctx, ledger.Conn(), cfg); err != nil {
		return nil, err
	}
	return o, nil
}

// checkSameRelay refuses settings that name another table or publication than the head does.
func checkSameRelay(cfg config.Config, head *store.Head, table *replication.Table) error {
	// A renamed table keeps its OID. A replaced one keeps its name.
	sameTable := cfg.Table.Name == head.Table.Name && (cfg.Table.Schema == "" || cfg.Table.Schema == head.Table.Schema)
	if table != nil {
		sameTable = table.OID == head.TableOID || table.Name == head.Table
	}
	switch {
	case !sameTable:
		return problem.New(problem.Usage, "the slot %s relays the table %s, not %s", cfg.Slot, head.Table, cfg.Table).
			WithFix("pass --table %s; a second outbox needs its own --slot", sqltext.Literal(head.Table.String()))
	case cfg.Explicit.Publication && cfg.Publication != head.Publication:
		return problem.New(problem.Usage, "the slot %s reads the publication %q, not %q", cfg.Slot, head.Publication, cfg.Publication).
			WithFix("leave --publication out")
	}
	return nil
}

// MapColumns refuses a table that lacks a column that the settings name, or whose type cannot have the member that they name.
func MapColumns(cfg config.Config, table *replication.Table) (store.OutboxTable, error) {
	routing := cfg.Routing
	var uses []columnUse
	for _, column := range routing.Required() {
		uses = append(uses, columnUse{column.Name, strings.TrimPrefix(column.Flag, "--"), true})
	}
	// The optional columns are used where present, unless the user named them.
	uses = append(uses,
		columnUse{routing.TypeColumn, "type-column", cfg.Explicit.TypeColumn},
		columnUse{routing.HeadersColumn, "headers-column", cfg.Explicit.HeadersColumn})
	for _, use := range uses {
		if err := use.check(table); err != nil {
			return store.OutboxTable{}, err
		}
	}

	if err := checkMembers(routing, table); err != nil {
		return store.OutboxTable{}, err
	}

	id := table.Column(routing.IDColumn)
	rows := store.OutboxTable{Table: table.Name, IDColumn: id.Name, IDType: id.BaseType, IDEquals: id.Equals}
	switch {
	case table.Column(cfg.OrderColumn) != nil:
		rows.OrderColumn = cfg.OrderColumn
	case cfg.OrderColumn != "" && cfg.Explicit.OrderColumn:
		return store.OutboxTable{}, missingColumn(table, cfg.OrderColumn, "order-column")
	case id.Integer && !cfg.Explicit.OrderColumn:
		rows.OrderColumn = id.Name
	}
	return rows, nil
}

type columnUse struct {
	name, flag string
	required   bool
}

func (u columnUse) check(table *replication.Table) error {
	if u.required && u.name != "" && table.Column(u.name) == nil {
		return missingColumn(table, u.name, u.flag)
	}
	return nil
}

// documentTypes are the types of column that can have members, as replication.Column.BaseType spells them.
var documentTypes = []string{"json", "jsonb", "text", "character varying", "bpchar"}

// checkMembers refuses to read a member from a column that cannot hold JSON, since that would park every event.
func checkMembers(routing route.Settings, table *replication.Table) error {
	for _, use := range routing.Uses() {
		if column := table.Column(use.Name); use.Member != "" && column != nil && !slices.Contains(documentTypes, column.BaseType) {
			return problem.New(problem.Setup, "%s names %s, but the column %q of %s is of type %s", use.Flag, use.Reference(), use.Name, table.Name, column.BaseType).
				WithFix("name a member of a json, jsonb or text column, or the column alone")
		}
	}
	return nil
}

func missingColumn(table *replication.Table, name, flag string) error {
	var hint string
	if strings.Contains(name, "->") {
		hint = ". For a member of a JSON column, write COLUMN->>MEMBER, without quotes around the whole; only the key, the type, the topic, headers and the envelope can be members"
	}
	return problem.New(problem.Setup, "the table %s has no column %q, which --%s needs", table.Name, name, flag).
		WithFix("set --%s to use its columns: %s%s", flag, streamedColumns(table), hint)
}

// streamedColumns lists the columns that every publication sends.
func streamedColumns(table *replication.Table) string {
	var names []string
	for _, column := range table.Columns {
		if !column.Generated {
			names = append(names, column.Name)
		}
	}
	return strings.Join(names, ", ")
}
