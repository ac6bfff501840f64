package erase

import (
	"context"
	"maps"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// relay is one of the relays that read the outbox, and all that it takes to find a key in its records.
//
// Deleting a row concerns every relay of the table, so all of them are erased from. The key is always a value of the column
// by which the relay of --slot is keyed, even for a relay that is keyed by another.
type relay struct {
	slot   string
	cfg    config.Config
	ledger *store.Store
	head   *store.Head
	// box has no table if the relay's only one is gone.
	box *preflight.Outbox
	// labels are those of the tables that the key is erased from, or nil for all.
	labels  map[event.Label]bool
	labelOf func(id string) event.Label
	// settings are those that the relay last ran with, but with today's names of the columns, and with the key's column.
	settings  route.Settings
	histories map[event.Label]route.History
	router    *route.Router
	routings  []store.PastRouting
	key       key

	// tables has each outbox table, followed by its former partitions.
	tables []table
	// rowsLeft is set if rows may have left the outbox without a DELETE, and the relay has yet to deal with that.
	rowsLeft bool
}

// table is one that may have rows of the key.
type table struct {
	*store.KeyRows
	label event.Label
	// outbox is nil for a former partition.
	outbox *replication.Table
	// tallied is set if the relay's evidence about deleted rows covers the table.
	tallied bool
}

// sharingSlots lists, in order, the slot of the settings and those of all the relays that are tied to it by common rows.
func sharingSlots(ctx context.Context, reader *store.Store, cfg config.Config) ([]string, error) {
	if _, err := preflight.RequireHead(ctx, reader, cfg); err != nil {
		return nil, err
	}
	slots := []string{cfg.Slot}
	for i := 0; i < len(slots); i++ {
		sharers, err := store.New(reader.Conn(), slots[i]).Sharers(ctx)
		if err != nil {
			return nil, err
		}
		slots = append(slots, slices.DeleteFunc(sharers, func(slot string) bool { return slices.Contains(slots, slot) })...)
	}
	slices.Sort(slots)
	return slots, nil
}

// openRelays reads the heads and the catalog. The relay of --slot comes first.
func (e *eraser) openRelays(ctx context.Context, stores map[string]*store.Store) ([]*relay, error) {
	own, err := e.openRelay(ctx, e.cfg.Slot, stores[e.cfg.Slot], nil)
	if err != nil {
		return nil, err
	}
	relays := []*relay{own}
	for _, slot := range slices.Sorted(maps.Keys(stores)) {
		if slot == own.slot {
			continue
		}
		other, err := e.openRelay(ctx, slot, stores[slot], own)
		if err != nil {
			return nil, err
		}
		relays = append(relays, other)
	}
	return relays, nil
}

// openRelay opens the relay of --slot if own is nil. Any other goes by that one's key and tables.
func (e *eraser) openRelay(ctx context.Context, slot string, ledger *store.Store, own *relay) (_ *relay, err error) {
	r := &relay{slot: slot, cfg: e.cfg, ledger: ledger, key: key{text: e.Key, typed: e.Key}, histories: map[event.Label]route.History{}}
	r.cfg.Slot = slot
	if r.box, err = preflight.Read(ctx, ledger, r.cfg); err != nil {
		return nil, err
	}
	if r.head = r.box.Head; r.head.State == store.StateAdopting {
		return nil, r.box.CheckState() // Only the slot tells which rows were sent.
	}
	if err := r.box.ReadTables(ctx, ledger); err != nil {
		return nil, err
	}
	r.settings, r.labelOf = r.box.Columns().Today(r.head.Routing), r.head.Labeller()
	if own != nil {
		r.settings.KeyColumn, r.settings.KeyMember = own.settings.KeyColumn, own.settings.KeyMember
		r.narrowTo(own)
	} else if err := r.narrowToNamed(e.OnlyTable); err != nil {
		return nil, err
	}
	if r.settings.KeyColumn == "" {
		return nil, problem.New(problem.Usage, "this relay's events have no key, because it runs without --key-column").
			WithFix("pass the --slot of a relay of this table that has one, or delete the rows by hand")
	}
	if r.routings, err = ledger.Routings(ctx); err != nil {
		return nil, err
	}
	if r.router, err = route.New(r.settings, r.head.RelayID); err != nil {
		return nil, err
	}
	routed := r.box.Routings()
	r.router.SetTables(r.head.Several(), routed...)
	for _, table := range routed {
		r.histories[table.Label] = table.History
	}
	return r, r.openTables(ctx)
}

// covers reports whether the key is erased from the table with this label.
func (r *relay) covers(label event.Label) bool { return r.labels == nil || r.labels[label] }

// narrowToNamed applies --only-table, which may be nil.
func (r *relay) narrowToNamed(set *sqltext.TableSet) error {
	if set == nil {
		return nil
	}
	r.narrow(func(record *store.TableRecord) bool { return set.Qualified().Matches(record.Name) })
	if len(r.labels) == 0 {
		return problem.New(problem.Usage, "--only-table %s matches none of the relay's tables", set).WithFix("name one of %s, with its schema", r.box.Name())
	}
	return nil
}

// narrowTo leaves a relay of several tables those that it has in common with another. In the rest, the key is somebody else's.
func (r *relay) narrowTo(own *relay) {
	if !r.head.Several() {
		return
	}
	oids, names := map[uint32]bool{}, map[sqltext.TableName]bool{}
	for _, record := range own.records() {
		if own.covers(record.Label) {
			oids[record.OID], names[record.Name] = true, true
		}
	}
	for _, table := range r.box.AllTables() {
		oids[table.OID] = slices.ContainsFunc(table.FamilyOIDs(), func(oid uint32) bool { return oids[oid] })
	}
	r.narrow(func(record *store.TableRecord) bool { return record.OID != 0 && oids[record.OID] || names[record.Name] })
}

func (r *relay) narrow(wanted func(*store.TableRecord) bool) {
	r.labels = map[event.Label]bool{}
	for _, record := range r.records() {
		if wanted(record) {
			r.labels[record.Label] = true
		}
	}
}

// records includes those of the tables that the relay has yet to take in.
func (r *relay) records() []*store.TableRecord {
	records := slices.Clone(r.head.Tables)
	for _, table := range r.box.Waiting {
		records = append(records, table.Record)
	}
	return records
}

func (r *relay) openTables(ctx context.Context) error {
	changes := r.box.Changes()
	r.rowsLeft = changes.RemovesRows()
	for _, outbox := range r.box.AllTables() {
		if !r.covers(outbox.Record.Label) {
			continue
		}
		if err := r.openOutbox(ctx, outbox.Table, outbox.Record.Label, outbox.Problem == nil); err != nil {
			return err
		}
		if err := r.openFormerPartitions(ctx, outbox, changes); err != nil {
			return err
		}
	}
	// A table that has left the relay and kept the key's rows would have them published if it came back.
	labels := map[uint32]event.Label{}
	for _, record := range r.head.Tables {
		if r.head.Several() && r.covers(record.Label) && r.box.TableWithOID(record.OID) == nil && !slices.Contains(r.box.FamilyOIDs(), record.OID) {
			labels[record.OID] = record.Label
		}
	}
	left, err := replication.InspectByOID(ctx, r.ledger.Conn(), slices.Collect(maps.Keys(labels))...)
	for _, outbox := range left {
		if err == nil && outbox.Column(r.settings.IDColumn) != nil && outbox.Column(r.settings.KeyColumn) != nil {
			err = r.openOutbox(ctx, outbox, labels[outbox.OID], false)
		}
	}
	return err
}

func (r *relay) openOutbox(ctx context.Context, outbox *replication.Table, label event.Label, tallied bool) error {
	for _, name := range []string{r.settings.IDColumn, r.settings.KeyColumn} {
		if outbox.Column(name) == nil {
			return problem.New(problem.Setup, "nothing was erased, because %s no longer has the column %q, by which the relay %s last ran", outbox.Name, name, r.slot).
				WithFix("start that relay once with --id-column and --key-column as they are today, and run this again")
		}
	}
	if err := r.ledger.CheckReadable(ctx, store.DetachedTable{Name: outbox.Name, Readable: outbox.Readable}); err != nil {
		return err
	}
	rows, err := r.ledger.KeyRowsOf(ctx, outbox, store.NewOutboxTable(outbox, label, r.settings.IDColumn, r.head.Where), r.settings.Key(), r.key.typed)
	if err == nil && len(r.tables) == 0 {
		r.key.text, r.key.baseType = rows.Key, outbox.Column(r.settings.KeyColumn).BaseType
	}
	r.tables = append(r.tables, table{rows, label, outbox, tallied})
	return err
}

// openFormerPartitions is needed because one that kept the key's rows could have them published, or put in doubt once it is
// attached again.
func (r *relay) openFormerPartitions(ctx context.Context, outbox *preflight.Table, changes preflight.Changes) error {
	leaving := slices.DeleteFunc(changes.DepartedOIDs(), func(oid uint32) bool { return changes.Departed[oid].From != outbox })
	for _, relation := range changes.Detaching {
		if relation.Root == outbox.OID {
			leaving = append(leaving, relation.OID)
		}
	}
	left := slices.DeleteFunc(slices.Clone(outbox.Record.Reconciled.Detached), func(oid uint32) bool { return slices.Contains(outbox.FamilyOIDs(), oid) })
	if len(leaving)+len(left) == 0 {
		return nil
	}
	former, err := r.ledger.DetachedTables(ctx, slices.Concat(leaving, left))
	if err != nil {
		return err
	}
	described := store.NewOutboxTable(outbox.Table, outbox.Record.Label, r.settings.IDColumn, r.head.Where)
	for _, detached := range former {
		if err := r.ledger.CheckReadable(ctx, detached); err != nil {
			return err
		}
		rows, err := r.ledger.DetachedKeyRows(ctx, detached, outbox.Table, described, r.settings.Key(), r.key.text)
		if err != nil {
			return err
		}
		if rows != nil {
			r.tables = append(r.tables, table{rows, described.Label, nil, slices.Contains(leaving, detached.OID)})
		}
	}
	return nil
}

// isRead reports whether the rows of the table that a listed id belongs to are searched, and are in the relay's tally.
func (r *relay) isRead(id string) bool {
	label := r.labelOf(id)
	return slices.ContainsFunc(r.tables, func(t table) bool { return t.label == label && t.outbox != nil && t.tallied })
}

// hashedKeyColumn reports whether the hashes in a ledger entry are of the key's column. They are not if the relay was keyed
// by another member, or by another column that still exists. There, the same value stands for somebody else.
func (r *relay) hashedKeyColumn(l store.FoundLine) bool {
	label := r.labelOf(l.ID)
	at := slices.IndexFunc(r.routings, func(routing store.PastRouting) bool { return routing.AfterSeq < l.Seq && routing.Label == label })
	if at < 0 {
		return true
	}
	then, history := r.routings[at], r.histories[label]
	if then.Settings.KeyMember != r.settings.KeyMember {
		return false
	}
	today := then.Settings.KeyColumn
	if number := then.History.Number(today); number > 0 && then.History.Table == history.Table && then.History.SystemID == history.SystemID {
		today = history.Name(number)
	}
	return today == "" || today == r.settings.KeyColumn || then.Settings.KeyColumn == r.settings.KeyColumn
}
