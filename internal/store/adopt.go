package store

import (
	"context"
	"fmt"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// rememberedRows is the temporary table in which RememberUnlisted keeps ids. It lasts as long as the connection.
var rememberedRows = OutboxTable{Table: sqltext.TableName{Schema: "pg_temp", Name: "cdcrelay_snapshot"}, IDColumn: "id"}

// SkipTo counts everything that committed below lsn as settled, because an adopted slot's earlier reader has confirmed it.
func (s *Store) SkipTo(ctx context.Context, progress event.Progress, lsn event.LSN) error {
	progress.Confirmable = lsn
	if progress.Next.LSN < lsn {
		progress.Next = event.Position{Epoch: progress.Next.Epoch, LSN: lsn}
	}
	progress.Unsettled = slices.DeleteFunc(slices.Clone(progress.Unsettled), func(p event.Position) bool { return p.LSN < lsn })
	return s.setProgress(ctx, progress, 0, 0)
}

// RememberUnlisted copies the ids of the unlisted rows, except those of some tables, for FinishAdoption on the same
// connection. That has to compare them with entries that are written later, which this snapshot cannot see.
func (v *Snapshot) RememberUnlisted(ctx context.Context, except []replication.Relation) error {
	only := "tableoid NOT IN (0"
	for _, table := range except {
		only += fmt.Sprintf(", %d", table.OID)
	}
	tables := slices.Clone(v.tables)
	for i := range tables {
		tables[i].only = only + ")"
	}
	_, err := v.tx.Exec(ctx, fmt.Sprintf("SET idle_session_timeout = 0; CREATE TABLE %[1]s (id) AS SELECT o.id %[2]s; ANALYZE %[1]s",
		rememberedRows.Table, tables.UnlistedSQL(v.slot)))
	return err
}

// FinishAdoption records as skipped the remembered rows that are still unlisted, and resumes at start, all or nothing.
func (s *Store) FinishAdoption(ctx context.Context, start event.LSN, catalog Catalog) (skipped int64, err error) {
	err = s.atomically(ctx, func() error {
		if _, err := s.conn.Exec(ctx, hashJoinsOnly+OutboxTables{rememberedRows}.skipUnlistedSQL(s.slot)); err != nil {
			return fmt.Errorf("recording the rows that were sent before: %w", err)
		}
		if skipped, err = s.CountSkipped(ctx); err != nil {
			return err
		}
		// The counters were read before the slot's backlog was, so the first run reads them afresh.
		if err := s.updateHead(ctx, "counters = NULL"); err != nil {
			return err
		}
		return s.Resume(ctx, start, catalog, nil)
	})
	return skipped, err
}

// CountSkipped returns the number of rows that the ledger lists as skipped.
func (s *Store) CountSkipped(ctx context.Context) (count int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.ledger WHERE slot = $1 AND outcome = 'skipped'", s.slot).Scan(&count)
	return count, err
}
