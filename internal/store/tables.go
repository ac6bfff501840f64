package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// TableRecord is what the relay knows of one of its outbox tables, present or former. It is a row of cdcrelay.tables.
type TableRecord struct {
	Number int64
	Label  event.Label
	Name   sqltext.TableName
	OID    uint32
	// From and Until are as in decode.Table.
	From  event.Position
	Until *event.Position
	// Reconciled has no Tables before the rows have been accounted for, nor once that is done for a table that has left.
	Reconciled Marks
	// Waiting is why the running relay cannot take the table in, or "". WaitingFix is what to do about it.
	Waiting, WaitingFix string
	// LostRows says whether rows were deleted before the stream could show them. It is nil until the relay has looked.
	LostRows *bool
}

// HasLeft reports whether the table was dropped, or no longer matches --table.
func (r *TableRecord) HasLeft() bool { return r.Until != nil }

// vanishedMark is the only mark of a table that has Vanished.
const vanishedMark = "vanished"

// Vanished reports whether no table had this one's name after a restore. It may have been renamed just before the dump.
// That lasts until the recovery has ended.
func (r *TableRecord) Vanished() bool { return slices.Contains(r.Reconciled.Tables, vanishedMark) }

// restoredSQL computes Head.Restored. A slot that has outlived the restore still has events under the recorded OIDs.
const restoredSQL = `selectors <> '[]' AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database())
	AND EXISTS (SELECT FROM cdcrelay.tables WHERE slot = $1 AND until_lsn IS NULL AND head_oid <> 'cdcrelay.head'::regclass)`

// Selector is a --table of a relay of several tables, and the position from which it holds. It is stored as JSON.
type Selector struct {
	Tables sqltext.TableSet `json:"tables"`
	From   event.Position   `json:"from"`
}

// Several reports whether the relay has a list or a pattern for --table, even one that only one table matches.
func (h *Head) Several() bool { return len(h.Selectors) > 0 }

// TableSet is the relay's --table.
func (h *Head) TableSet() sqltext.TableSet {
	if h.Several() {
		return h.Selectors[len(h.Selectors)-1].Tables
	}
	return sqltext.OneTable(h.Table)
}

// PresentTables are the records of the tables that have not left.
func (h *Head) PresentTables() []*TableRecord {
	return slices.DeleteFunc(slices.Clone(h.Tables), (*TableRecord).HasLeft)
}

// Labeller returns a function that tells which table a listed id belongs to.
func (h *Head) Labeller() func(id string) event.Label {
	labels := make(map[event.Label]bool, len(h.Tables))
	for _, record := range h.Tables {
		labels[record.Label] = true
	}
	isLabel := func(label event.Label) bool { return labels[label] }
	return func(id string) event.Label { return event.LabelOf(id, isLabel) }
}

// prefixSQL is event.Label.Prefix for a row of cdcrelay.tables.
func prefixSQL(record string) string {
	return "coalesce(nullif(" + record + ".label, '') || ':', '')"
}

// tableRecords returns the relay's tables, in the order in which they joined.
func (s *Store) tableRecords(ctx context.Context) ([]*TableRecord, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT number, label, table_schema, table_name, table_oid, from_epoch, from_lsn, from_index, until_epoch, coalesce(until_lsn, '0/0'),
		       table_marks, detached_tables, membership, id_type, waiting, waiting_fix, lost_rows
		FROM cdcrelay.tables WHERE slot = $1 ORDER BY number`, s.slot)
	records, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*TableRecord, error) {
		r := new(TableRecord)
		var untilEpoch *uint32
		var untilLSN event.LSN
		marks := &r.Reconciled
		err := row.Scan(&r.Number, &r.Label, &r.Name.Schema, &r.Name.Name, &r.OID, &r.From.Epoch, &r.From.LSN, &r.From.Index, &untilEpoch, &untilLSN,
			&marks.Tables, &marks.Detached, &marks.Membership, &marks.IDType, &r.Waiting, &r.WaitingFix, &r.LostRows)
		if untilEpoch != nil {
			r.Until = &event.Position{Epoch: *untilEpoch, LSN: untilLSN}
		}
		return r, err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the relay's tables: %w", err)
	}
	return records, nil
}

// TableColumns is what a router needs to know of a table's columns.
type TableColumns struct {
	History  route.History     `json:"history"`
	Declared []event.ColumnDef `json:"declared"`
}

// StoredColumns returns each table's columns up to the time when the head's Routing was stored, by the record's number.
// Of the tables that have left, it has only those whose events may still have to be routed.
func (s *Store) StoredColumns(ctx context.Context) (map[int64]TableColumns, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT number, column_history, column_defs FROM cdcrelay.tables t JOIN cdcrelay.head h USING (slot)
		WHERE slot = $1 AND (until_lsn IS NULL OR table_marks <> '{}' OR spool_events > 0 OR (until_epoch, until_lsn) >= (epoch, confirmable)
			OR archive_age IS NOT NULL OR label IN (SELECT table_label FROM cdcrelay.dead_letters WHERE slot = $1))`, s.slot)
	defer rows.Close()
	stored := map[int64]TableColumns{}
	for rows.Next() {
		var number int64
		var columns TableColumns
		if err := rows.Scan(&number, &columns.History, &columns.Declared); err != nil {
			return nil, fmt.Errorf("reading the history of the outbox's columns: %w", err)
		}
		stored[number] = columns
	}
	return stored, rows.Err()
}

func (s *Store) setColumns(ctx context.Context, columns map[int64]TableColumns) error {
	return sendInBatches(ctx, s.conn, slices.Sorted(maps.Keys(columns)), func(batch *pgx.Batch, number int64) {
		batch.Queue(`UPDATE cdcrelay.tables SET column_history = $3, column_defs = $4
			WHERE slot = $1 AND number = $2 AND (column_history, column_defs) <> ($3::jsonb, $4::jsonb)`,
			s.slot, number, columns[number].History, append([]event.ColumnDef{}, columns[number].Declared...))
	})
}

// SetWaiting records why a table cannot be taken in, or that it can, with an empty cause.
func (s *Store) SetWaiting(ctx context.Context, record *TableRecord, cause, fix string) error {
	_, err := s.conn.Exec(ctx, "UPDATE cdcrelay.tables SET waiting = $3, waiting_fix = $4 WHERE slot = $1 AND number = $2", s.slot, record.Number, cause, fix)
	return err
}

// TablesWithLostRows names the tables that lost rows before the relay took them in, until AcceptLostRows.
func (h *Head) TablesWithLostRows() (names []string) {
	for _, record := range h.Tables {
		if record.LostRows != nil && *record.LostRows {
			names = append(names, record.Name.String())
		}
	}
	return names
}

// AcceptLostRows ends the reports of tables that lost rows before the relay took them in, and returns their number.
// It needs no claim.
func (s *Store) AcceptLostRows(ctx context.Context) (int64, error) {
	tag, err := s.conn.Exec(ctx, "UPDATE cdcrelay.tables SET lost_rows = false WHERE slot = $1 AND lost_rows", s.slot)
	return tag.RowsAffected(), err
}

// TableTrouble counts the tables that need an operator.
type TableTrouble struct{ Waiting, LostRows int64 }

// TableTrouble reads those counts. Before `init` they are zero.
func (s *Store) TableTrouble(ctx context.Context) (trouble TableTrouble, err error) {
	if installed, err := s.installed(ctx); !installed {
		return trouble, err
	}
	err = s.conn.QueryRow(ctx, `SELECT count(*) FILTER (WHERE waiting <> ''), count(*) FILTER (WHERE lost_rows)
		FROM cdcrelay.tables WHERE slot = $1`, s.slot).Scan(&trouble.Waiting, &trouble.LostRows)
	return trouble, err
}

// tableOIDs returns the OID of the latest table with each label.
func (s *Store) tableOIDs(ctx context.Context) (map[event.Label]uint32, error) {
	oids := map[event.Label]uint32{}
	var label event.Label
	var oid uint32
	rows, _ := s.conn.Query(ctx, "SELECT label, table_oid FROM cdcrelay.tables WHERE slot = $1 ORDER BY number", s.slot)
	_, err := pgx.ForEachRow(rows, []any{&label, &oid}, func() error {
		oids[label] = oid
		return nil
	})
	return oids, err
}
