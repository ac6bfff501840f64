package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// Horizon identifies the rows that had committed at some moment, so that a later snapshot can tell them from newer ones.
type Horizon struct {
	// XID is a transaction id below which all had ended, or "" if none is known.
	XID string
	// IDs are those of younger rows that had committed too.
	IDs []string
}

// Bounds returns the snapshot's horizon, and an LSN that is above every commit that the snapshot sees.
func (v *Snapshot) Bounds(ctx context.Context) (horizon Horizon, end event.LSN, err error) {
	err = v.tx.QueryRow(ctx, "SELECT pg_snapshot_xmin(pg_current_snapshot())::xid::text, pg_current_wal_insert_lsn()").Scan(&horizon.XID, &end)
	return horizon, end, err
}

// EachUnlistedID visits the unlisted rows in no order, and says of each whether it is within the horizon.
func (v *Snapshot) EachUnlistedID(ctx context.Context, horizon Horizon, visit func(id string, within bool)) error {
	var id string
	var within bool
	// The age of a row over two billion transactions old can be negative.
	rows, _ := v.tx.Query(ctx, "SELECT o.id, coalesce(age(o.xmin) NOT BETWEEN 0 AND age(nullif($1, '')::xid), false) OR o.id IN (SELECT unnest($2::text[])) "+
		v.tables.UnlistedSQL(v.slot), horizon.XID, horizon.IDs)
	if _, err := pgx.ForEachRow(rows, []any{&id, &within}, func() error { visit(id, within); return nil }); err != nil {
		return fmt.Errorf("comparing %s with the ledger: %w", v.tables, err)
	}
	return nil
}

// Listed is a number of events, and the ids of the first of them.
type Listed struct {
	Count int64    `json:"count"`
	IDs   []string `json:"ids"`
}

// Add counts an event, and keeps its id unless the list already has as many ids as named allows.
func (l *Listed) Add(id string, named int) {
	if l.Count++; len(l.IDs) < named {
		l.IDs = append(l.IDs, id)
	}
}

// Totals count the events that the ledger and the parked events list.
type Totals struct {
	Published int64  `json:"published"`
	Skipped   int64  `json:"skipped"`
	Discarded Listed `json:"discarded"`
	Parked    Listed `json:"parked"`
	// Erased counts the marks of erased events, for as long as those are kept.
	Erased int64 `json:"erased"`
}

// Totals counts the events by outcome. It gives the ids of discarded and of parked events, up to named of each.
func (v *Snapshot) Totals(ctx context.Context, named int) (t Totals, err error) {
	err = v.tx.QueryRow(ctx, `
		SELECT coalesce(sum(cardinality(indexes)) FILTER (WHERE outcome = 'published'), 0),
		       coalesce(sum(cardinality(ids)) FILTER (WHERE outcome = 'skipped'), 0),
		       coalesce(sum(cardinality(ids)) FILTER (WHERE outcome = 'discarded'), 0),
		       ARRAY(SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1 AND outcome = 'discarded' LIMIT $2),
		       (SELECT count(*) FROM cdcrelay.dead_letters WHERE slot = $1),
		       ARRAY(SELECT coalesce(event_id, '') FROM cdcrelay.dead_letters WHERE slot = $1 ORDER BY epoch, lsn, index LIMIT $2),
		       (SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.retired WHERE slot = $1 AND outcome = 'erased')
		FROM cdcrelay.ledger WHERE slot = $1`, v.slot, named).
		Scan(&t.Published, &t.Skipped, &t.Discarded.Count, &t.Discarded.IDs, &t.Parked.Count, &t.Parked.IDs, &t.Erased)
	return t, err
}

// IDsStartedAfresh reports whether an outbox's integer ids have begun again: it has rows, and all are below an id in the ledger.
func (s *Store) IDsStartedAfresh(ctx context.Context, rows OutboxTable) (afresh bool, err error) {
	// An earlier table may have had ids of another type.
	err = s.conn.QueryRow(ctx, fmt.Sprintf(`
		SELECT coalesce((SELECT max(%s) FROM %s) < (
			SELECT max(id::numeric) FROM cdcrelay.ledger, unnest(ids) id WHERE slot = $1 AND id ~ '^[0-9]+$'
		), false)`, sqltext.Identifier(rows.IDColumn), rows.Table), s.slot).Scan(&afresh)
	if err != nil {
		return false, fmt.Errorf("comparing the ids of %s with the ledger's: %w", rows.Table, err)
	}
	return afresh, nil
}
