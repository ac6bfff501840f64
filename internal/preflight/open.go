// Package preflight checks a relay before a command relies on it. Open compares the settings with the head and the
// table. Check then answers "is this relay sound?": whether its stream can go on without having missed an event.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Outbox is what Postgres says about one relay that `init` has made, and about the tables that its settings name today.
type Outbox struct {
	Head *store.Head
	// Slot is the relay's slot as it was just before Head was read, or nil if there was none.
	Slot     *replication.Slot
	SlotName string

	// The other fields are set by Open and ReadTables, and not by Read.

	// Tables are those whose rows can be compared with the ledger. After Open, a relay of one table has exactly that.
	Tables []*Table
	// Waiting are the other tables of a relay of several. They hold nothing up.
	Waiting []*Table
	// Unsynced is set if tables have come, gone or been renamed since Store.SyncTables was last called.
	Unsynced bool
	// Moved is set if the records have the OIDs of another cluster, or from before a restore.
	Moved bool
	// former are the tables that have left, and whose events may still have to be routed.
	former []route.Table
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

// Open reads the slot, the head and the tables. It refuses settings that belong to another relay, and a table that
// lacks a column that they name. A new table of a relay of several is put among the Waiting instead.
func Open(ctx context.Context, ledger *store.Store, cfg config.Config) (*Outbox, error) {
	o, err := Read(ctx, ledger, cfg)
	if err == nil {
		err = checkSameRelay(cfg, o.Head)
	}
	if err == nil {
		err = o.readUntilNoneIsDropped(ctx, ledger, func() error { return o.openTables(ctx, ledger, cfg) })
	}
	if err != nil {
		return nil, err
	}
	return o, nil
}

func (o *Outbox) openTables(ctx context.Context, ledger *store.Store, cfg config.Config) error {
	head, db := o.Head, ledger.Conn()
	name, _ := cfg.Tables.Single()
	if err := o.readTables(ctx, ledger, name); err != nil {
		return err
	}
	if !head.Several() {
		if err := o.checkSameTable(cfg, name); err != nil {
			return err
		}
	} else if err := o.readPublication(ctx, db); err != nil {
		return err
	}
	if err := readDeclarations(ctx, db, cfg, o.AllTables()); err != nil {
		return err
	}
	for _, table := range o.AllTables() {
		err := table.fit(ctx, db, cfg, head)
		unfit, isProblem := errors.AsType[*problem.Error](err)
		if err != nil && (!isProblem || !head.Several() || table.Problem == nil && !table.isNew()) {
			return err
		}
		table.Problem = cmp.Or(unfit, table.Problem)
	}
	o.sortOut(o.AllTables())
	return nil
}

// OpenSynced is Open after Store.SyncTables. Call it with the relay's lock, while no stream is read.
func OpenSynced(ctx context.Context, ledger *store.Store, cfg config.Config) (*Outbox, error) {
	head, err := RequireHead(ctx, ledger, cfg)
	if err == nil {
		_, err = ledger.SyncTables(ctx, head)
	}
	if err != nil {
		return nil, err
	}
	return Open(ctx, ledger, cfg)
}

// fit checks the settings against the table, and sets its Rows.
func (t *Table) fit(ctx context.Context, db replication.Querier, cfg config.Config, head *store.Head) error {
	if err := cmp.Or(t.Columns.checkIDColumn(cfg, head, t.Table), t.Columns.checkRenames(cfg, head, t.Table)); err != nil {
		return err
	}
	rows, err := MapColumns(cfg, t.Table)
	if err != nil {
		return err
	}
	rows.Label, rows.Filter = t.Record.Label, head.Where
	t.Rows = rows
	if err := checkGenerated(ctx, db, cfg, head, t.Table); err != nil || !cfg.Routing.NeedsColumnDefs() {
		return err
	}
	return route.CheckTypes(cfg.Routing, t.Declared)
}

// SelectsOtherTables reports whether the settings have a list or a pattern that is not the head's, or the head has one and
// they do not. Only `init` changes that.
func SelectsOtherTables(cfg config.Config, head *store.Head) bool {
	if !head.Several() {
		_, single := cfg.Tables.Single()
		return !single
	}
	return cfg.Explicit.Table && cfg.Tables.Qualified().String() != head.TableSet().String()
}

// checkSameRelay refuses settings that name other tables, other rows or another publication than the head does.
func checkSameRelay(cfg config.Config, head *store.Head) error {
	switch {
	case SelectsOtherTables(cfg, head):
		return problem.New(problem.Usage, "the slot %s relays %s, not %s", cfg.Slot, head.TableSet(), cfg.Tables).
			WithFix("pass --table %s; or, to change the relay's tables, run `cdcrelay init` with the new --table", sqltext.Literal(head.TableSet().String()))
	case cfg.Explicit.Where && cfg.Where.Text() != head.Where.Text():
		return problem.New(problem.Usage, "the slot %s was made with --where %s, not %s", cfg.Slot, sqltext.Literal(head.Where.Text()), sqltext.Literal(cfg.Where.Text())).
			WithFix("leave --where out. A relay's --where cannot change: make a second relay with another --slot and --publication, and then tear this one down")
	case cfg.Explicit.Publication && cfg.Publication != head.Publication:
		return problem.New(problem.Usage, "the slot %s reads the publication %q, not %q", cfg.Slot, head.Publication, cfg.Publication).
			WithFix("leave --publication out")
	}
	return nil
}

// checkSameTable refuses to open a relay of one table under the name of another, or if its table is gone.
func (o *Outbox) checkSameTable(cfg config.Config, name sqltext.TableName) error {
	head := o.Head
	// A renamed table keeps its OID. A replaced one keeps its name.
	same := name.Name == head.Table.Name && (name.Schema == "" || name.Schema == head.Table.Schema)
	if len(o.Tables) > 0 {
		same = o.Tables[0].OID == head.TableOID || o.Tables[0].Name == head.Table
	}
	switch {
	case !same:
		return problem.New(problem.Usage, "the slot %s relays the table %s, not %s", cfg.Slot, head.Table, name).
			WithFix("pass --table %s; a second outbox needs its own --slot, or `cdcrelay init` with both in --table", sqltext.Literal(head.Table.String()))
	case len(o.Tables) == 0:
		return problem.New(problem.Setup, "the outbox %s no longer exists", head.Table).
			WithFix("if it was renamed, pass the new name as --table; otherwise create it again and run `cdcrelay recover`")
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
	rows := store.NewOutboxTable(table, "", id.Name, cfg.Where)
	switch {
	case table.Column(cfg.OrderColumn) != nil:
		rows.OrderColumn, rows.OrderType = cfg.OrderColumn, table.Column(cfg.OrderColumn).Type
	case cfg.OrderColumn != "" && cfg.Explicit.OrderColumn:
		return store.OutboxTable{}, missingColumn(table, cfg.OrderColumn, "order-column")
	case id.Integer && !cfg.Explicit.OrderColumn:
		rows.OrderColumn, rows.OrderType = id.Name, id.Type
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
