package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Table is one outbox table as it is now.
type Table struct {
	*replication.Table
	// Record has the Number 0 if the relay has yet to take the table in.
	Record *store.TableRecord
	// Rows has no IDColumn if the table lacks that.
	Rows    store.OutboxTable
	Columns Columns
	// Declared holds the column definitions that a router needs.
	Declared []event.ColumnDef
	// Publication is set by Open for a relay of several tables, if there is a publication.
	Publication *replication.Publication
	// Problem is why the table is among the Waiting.
	Problem *problem.Error
}

// isNew reports whether the table's rows have never been compared with the ledger.
func (t *Table) isNew() bool { return len(t.Record.Reconciled.Tables) == 0 }

// HasMarkOf reports whether the table's record knows a partition.
func (t *Table) HasMarkOf(partition uint32) bool {
	return slices.ContainsFunc(t.Record.Reconciled.Tables, func(mark string) bool {
		oid, isAttachment := attachedOID(mark)
		return isAttachment && oid == partition
	})
}

// AllTables are the Tables and the Waiting ones.
func (o *Outbox) AllTables() []*Table { return slices.Concat(o.Tables, o.Waiting) }

// Rows describes the Tables for a query.
func (o *Outbox) Rows() store.OutboxTables {
	rows := make(store.OutboxTables, len(o.Tables))
	for i, table := range o.Tables {
		rows[i] = table.Rows
	}
	return rows
}

// FamilyOIDs are those of the Tables and of their partitions.
func (o *Outbox) FamilyOIDs() (oids []uint32) {
	for _, table := range o.Tables {
		oids = append(oids, table.FamilyOIDs()...)
	}
	return oids
}

// Replaced reports whether another table has taken the name of a relay's only one. In a relay of several, that is one table
// leaving and another joining.
func (o *Outbox) Replaced() bool {
	return !o.Head.Several() && len(o.Tables) > 0 && o.Tables[0].OID != o.Head.TableOID
}

// Predecessors pairs the label of each new table with those of the tables whose rows it may hold: the one whose name it has
// taken, and any that has vanished in a restore. Within each map, a label occurs only once.
func (o *Outbox) Predecessors() []map[event.Label]event.Label {
	former := map[sqltext.TableName]event.Label{}
	var vanished, unknown []event.Label
	for _, record := range o.Head.Tables {
		if record.HasLeft() {
			former[record.Name] = record.Label
		}
		if record.Vanished() {
			vanished = append(vanished, record.Label)
		}
	}
	byName := map[event.Label]event.Label{}
	for _, table := range o.Tables {
		if label, found := former[table.Name]; found && table.isNew() && label != table.Record.Label {
			byName[table.Record.Label] = label
		}
		if table.Record.Reconciled.IDType == "" {
			unknown = append(unknown, table.Record.Label)
		}
	}
	pairings, rounds := []map[event.Label]event.Label{byName}, max(len(vanished), len(unknown))
	for round := range rounds {
		pairs := map[event.Label]event.Label{}
		for i, label := range vanished {
			if at := (i + round) % rounds; at < len(unknown) {
				pairs[unknown[at]] = label
			}
		}
		pairings = append(pairings, pairs)
	}
	return slices.DeleteFunc(pairings, func(pairs map[event.Label]event.Label) bool { return len(pairs) == 0 })
}

// Name is the table, or the list or pattern, for a message.
func (o *Outbox) Name() string {
	if !o.Head.Several() && len(o.Tables) > 0 {
		return o.Tables[0].Name.String()
	}
	return o.Head.TableSet().String()
}

// ReadTables is Open for a command that takes no settings. It follows Read, and goes by the id column that the relay last
// ran with. A relay's only table is found under any new name, and is left out if it is gone.
func (o *Outbox) ReadTables(ctx context.Context, ledger *store.Store) error {
	return o.readUntilNoneIsDropped(ctx, ledger, func() error {
		if err := o.readTables(ctx, ledger, o.Head.Table); err != nil || o.Head.Several() || len(o.Tables) > 0 {
			return err
		}
		renamed, err := replication.InspectByOID(ctx, ledger.Conn(), o.Head.TableOID)
		if len(renamed) == 0 {
			return err
		}
		return o.readTables(ctx, ledger, renamed[0].Name)
	})
}

// readUntilNoneIsDropped repeats a reading of the tables if one of them was dropped meanwhile. A reading takes several
// queries and no lock, so such a table would seem to lack its columns or its place in the publication.
func (o *Outbox) readUntilNoneIsDropped(ctx context.Context, ledger *store.Store, read func() error) error {
	for {
		err := read()
		if err != nil && problem.KindOf(err) == 0 {
			return err
		}
		oids := oidsOf(o.AllTables())
		existing, lookupErr := ledger.Existing(ctx, oids)
		if lookupErr != nil || len(existing) == len(oids) {
			return cmp.Or(lookupErr, err)
		}
	}
}

// readTables takes the name of a relay's only table.
func (o *Outbox) readTables(ctx context.Context, ledger *store.Store, only sqltext.TableName) error {
	found, err := findTables(ctx, ledger.Conn(), o.Head, only)
	if err != nil {
		return err
	}
	seen, err := replication.InspectAttributes(ctx, ledger.Conn(), replication.OIDs(found)...)
	if err != nil {
		return err
	}
	stored, err := ledger.StoredColumns(ctx)
	if err != nil {
		return err
	}
	tables := o.pairWithRecords(found, seen.SystemID)
	for _, table := range tables {
		table.Columns = observeColumns(o.Head, stored[table.Record.Number].History, table.OID, seen)
		delete(stored, table.Record.Number)
		if id := table.Columns.Follow(o.Head.Routing.IDColumn); table.Column(id) != nil {
			table.Rows = store.NewOutboxTable(table.Table, table.Record.Label, id, o.Head.Where)
		}
		if o.Head.Several() {
			table.Problem = table.checkAccess(ledger.Conn().Config().User)
		}
	}
	o.former = nil
	for _, record := range o.Head.Tables {
		if columns, left := stored[record.Number]; left {
			o.former = append(o.former, route.Table{Label: record.Label, Name: record.Name, History: columns.History, Declared: columns.Declared})
		}
	}
	o.sortOut(tables)
	return nil
}

// findTables leaves out the former partitions of a relay's tables, as Store.SyncTables does.
func findTables(ctx context.Context, db replication.Querier, head *store.Head, only sqltext.TableName) ([]*replication.Table, error) {
	if !head.Several() {
		table, err := replication.InspectTable(ctx, db, only)
		if table == nil {
			return nil, err
		}
		return []*replication.Table{table}, nil
	}
	partitions := map[uint32]bool{}
	for _, record := range head.PresentTables() {
		for _, oid := range record.Reconciled.Detached {
			partitions[oid] = true
		}
		for _, mark := range record.Reconciled.Tables {
			if oid, _ := attachedOID(mark); oid != record.OID {
				partitions[oid] = true
			}
		}
	}
	tables, err := replication.InspectMatching(ctx, db, head.TableSet())
	return slices.DeleteFunc(tables, func(table *replication.Table) bool { return partitions[table.OID] }), err
}

// attachedOID returns the table that a mark is of, if that is the mark of an attachment.
func attachedOID(mark string) (oid uint32, isAttachment bool) {
	text, _, _ := strings.Cut(mark, "+")
	number, err := strconv.ParseUint(text, 10, 32)
	return uint32(number), err == nil
}

// pairWithRecords goes by OID, or by name if the database has Moved. It sets that and Unsynced.
func (o *Outbox) pairWithRecords(found []*replication.Table, systemID string) []*Table {
	present := o.Head.PresentTables()
	byOID, byName := map[uint32]*store.TableRecord{}, map[sqltext.TableName]*store.TableRecord{}
	for _, record := range present {
		byOID[record.OID], byName[record.Name] = record, record
	}
	o.Moved = o.Head.Restored || o.Head.SystemID != "" && o.Head.SystemID != systemID
	differ := len(found) != len(present)
	tables := make([]*Table, len(found))
	for i, table := range found {
		record := byOID[table.OID]
		if !o.Head.Several() {
			record = present[0]
		} else if o.Moved {
			record = byName[table.Name]
		}
		if record == nil {
			record = &store.TableRecord{Label: event.Label(fmt.Sprint(table.Name, "~new")), Name: table.Name, OID: table.OID}
		}
		tables[i], differ = &Table{Table: table, Record: record}, differ || record.Number == 0 || record.Name != table.Name
	}
	o.Unsynced = differ && o.Head.Several() && !o.Moved
	return tables
}

// SetAside makes some of the Tables wait. It takes each one's problem by the number of its record.
func (o *Outbox) SetAside(problems map[int64]*problem.Error) {
	for _, table := range o.Tables {
		table.Problem = problems[table.Record.Number]
	}
	o.sortOut(o.AllTables())
}

func (o *Outbox) sortOut(tables []*Table) {
	o.Tables, o.Waiting = nil, nil
	for _, table := range tables {
		if table.Problem == nil {
			o.Tables = append(o.Tables, table)
		} else {
			o.Waiting = append(o.Waiting, table)
		}
	}
}
