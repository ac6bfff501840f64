package preflight

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"cdcrelay/internal/database"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// OpenSnapshot takes a snapshot of the outbox as it is now. Call it within the work of a database.OutboxReader.
//
// It waits for any migration that is under way. If the table is then no longer the one that this Outbox describes, it
// fails with store.ErrSnapshotStale, and the caller has to begin again with Open.
func (o *Outbox) OpenSnapshot(ctx context.Context, reader *store.Store) (*store.Snapshot, error) {
	snapshot, err := reader.OpenSnapshot(ctx, o.Rows(), nil)
	if err != nil {
		return nil, err
	}
	tables, err := replication.InspectByOID(ctx, reader.Conn(), oidsOf(o.Tables)...)
	// Both are in the order of their OIDs. Another role may have taken this snapshot than has opened the outbox.
	if err == nil && !slices.EqualFunc(tables, o.Tables, func(now *replication.Table, then *Table) bool {
		now.Readable, now.RowSecurity = then.Readable, then.RowSecurity
		return reflect.DeepEqual(now, then.Table)
	}) {
		err = store.ErrSnapshotStale
	}
	if err != nil {
		snapshot.Discard(ctx)
		return nil, err
	}
	return snapshot, nil
}

// Only is the Outbox with just those of its Tables that these relations belong to.
func (o *Outbox) Only(relations []replication.Relation) *Outbox {
	roots := map[uint32]bool{}
	for _, relation := range relations {
		roots[relation.Root] = true
	}
	narrowed := *o
	narrowed.Tables = slices.DeleteFunc(slices.Clone(o.Tables), func(table *Table) bool { return !roots[table.OID] })
	return &narrowed
}

// UntilCurrent repeats work that opens an Outbox and takes its snapshot, for as long as a migration comes between the two.
func UntilCurrent(work database.ReadWork) database.ReadWork {
	return func(ctx context.Context, reader *store.Store) error {
		for {
			if err := work(ctx, reader); !errors.Is(err, store.ErrSnapshotStale) {
				return err
			}
		}
	}
}
