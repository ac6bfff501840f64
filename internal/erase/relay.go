package erase

import (
	"context"
	"maps"
	"slices"

	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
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
	// outbox is nil if the table is gone.
	outbox *replication.Table
	// settings are those that the relay last ran with, but with today's names of the columns, and with the key's column.
	settings route.Settings
	history  route.History
	router   *route.Router
	routings []store.PastRouting
	key      key

	// tables has the outbox, and then its former partitions.
	tables []table
	// rowsLeft is set if rows may have left the outbox without a DELETE, and the relay has yet to deal with that.
	rowsLeft bool
}

// table is one that may have rows of the key.
type table struct {
	*store.KeyRows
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
	own, err := e.openRelay(ctx, e.cfg.Slot, stores[e.cfg.Slot], route.Reference{})
	if err != nil {
		return nil, err
	}
	relays := []*relay{own}
	for _, slot := range slices.Sorted(maps.Keys(stores)) {
		if slot == own.slot {
			continue
		}
		other, err := e.openRelay(ctx, slot, stores[slot], own.settings.Key())
		if err != nil {
			return nil, err
		}
		relays = append(relays, other)
	}
	return relays, nil
}

// openRelay goes by the relay's own key if source is the zero value.
func (e *eraser) openRelay(ctx context.Context, slot string, ledger *store.Store, source route.Reference) (_ *relay, err error) {
	r := &relay{slot: slot, cfg: e.cfg, ledger: ledger, key: key{text: e.Key, typed: e.Key}}
	r.cfg.Slot = slot
	if r.head, err = preflight.RequireHead(ctx, ledger, r.cfg); err != nil {
		return nil, err
	}
	if r.head.State == store.StateAdopting {
		return nil, (&preflight.Outbox{Head: r.head, SlotName: slot}).CheckState() // Only the slot tells which rows were sent.
	}
	if err := r.readSettings(ctx); err != nil {
		return nil, err
	}
	if source.Column != "" {
		r.settings.KeyColumn, r.settings.KeyMember = source.Column, source.Member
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
	r.router.Follow(r.history)
	if r.outbox == nil {
		return r, nil
	}
	return r, r.openTables(ctx)
}

// readSettings finds the outbox and its columns, whatever has been renamed since the relay last ran.
func (r *relay) readSettings(ctx context.Context) (err error) {
	db := r.ledger.Conn()
	r.settings, r.history = r.head.Routing, r.head.ColumnHistory
	if r.outbox, err = replication.InspectTable(ctx, db, r.head.Table); err != nil {
		return err
	}
	if r.outbox == nil {
		renamed, err := r.ledger.NameOfTable(ctx, r.head.TableOID)
		if err != nil || renamed == nil {
			return err
		}
		if r.outbox, err = replication.InspectTable(ctx, db, *renamed); err != nil || r.outbox == nil {
			return err
		}
	}
	columns, err := preflight.InspectColumns(ctx, db, r.head, r.outbox)
	if err == nil {
		r.settings, r.history = columns.Today(r.head.Routing), columns.History
	}
	return err
}

func (r *relay) openTables(ctx context.Context) error {
	idColumn, keyColumn := r.settings.IDColumn, r.settings.KeyColumn
	for _, name := range []string{idColumn, keyColumn} {
		if r.outbox.Column(name) == nil {
			return problem.New(problem.Setup, "nothing was erased, because %s no longer has the column %q, by which the relay %s last ran", r.outbox.Name, name, r.slot).
				WithFix("start that relay once with --id-column and --key-column as they are today, and run this again")
		}
	}
	rows, err := r.ledger.KeyRowsOf(ctx, r.outbox, idColumn, r.settings.Key(), r.key.typed)
	if err != nil {
		return err
	}
	r.key.text, r.key.baseType, r.tables = rows.Key, r.outbox.Column(keyColumn).BaseType, []table{{rows, true}}

	// A former partition that kept the key's rows could have them published, or put in doubt once it is attached again.
	changes := (&preflight.Outbox{Head: r.head, Table: r.outbox}).Changes()
	r.rowsLeft = changes.RemovesRows()
	leaving := changes.DepartedOIDs()
	for _, relation := range changes.Detaching {
		leaving = append(leaving, relation.OID)
	}
	left := slices.DeleteFunc(slices.Clone(r.head.Reconciled.Detached), func(oid uint32) bool { return slices.Contains(r.outbox.FamilyOIDs(), oid) })
	former, err := r.ledger.DetachedTables(ctx, slices.Concat(leaving, left))
	if err != nil {
		return err
	}
	for _, detached := range former {
		if err := r.ledger.CheckReadable(ctx, detached); err != nil {
			return err
		}
		rows, err := r.ledger.DetachedKeyRows(ctx, detached, r.outbox, idColumn, r.settings.Key(), r.key.text)
		if err != nil {
			return err
		}
		if rows != nil {
			r.tables = append(r.tables, table{rows, slices.Contains(leaving, detached.OID)})
		}
	}
	return nil
}

// hashedKeyColumn reports whether the hashes in a ledger entry are of the key's column. They are not if the relay was keyed
// by another member, or by another column that still exists. There, the same value stands for somebody else.
func (r *relay) hashedKeyColumn(seq int64) bool {
	at := slices.IndexFunc(r.routings, func(routing store.PastRouting) bool { return routing.AfterSeq < seq })
	if at < 0 {
		return true
	}
	then := r.routings[at]
	if then.Settings.KeyMember != r.settings.KeyMember {
		return false
	}
	today := then.Settings.KeyColumn
	if number := then.History.Number(today); number > 0 && then.History.Table == r.history.Table && then.History.SystemID == r.history.SystemID {
		today = r.history.Name(number)
	}
	return today == "" || today == r.settings.KeyColumn || then.Settings.KeyColumn == r.settings.KeyColumn
}
