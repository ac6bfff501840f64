package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// ErrSnapshotStale means that a migration changed the outbox before a snapshot had its lock. Read the catalog again, and take another.
var ErrSnapshotStale = errors.New("a migration changed the outbox's storage, partitions or columns, or ended its snapshot, before it was read")

// Snapshot is the outbox and the ledger as they were at one moment. It has its Store's connection until Close or Discard.
//
// The table must be locked before Postgres takes the transaction's snapshot. A table that is rewritten or truncated looks
// empty to every older snapshot, and a partition that is detached vanishes from it. The lock keeps both from happening.
// It also keeps migrations waiting, so use a Snapshot only within the work of a database.OutboxReader.
type Snapshot struct {
	tx   pgx.Tx
	slot string
	rows OutboxTable
}

// OpenSnapshot shows the database as it was when a new slot was made, or as it is now if the slot's snapshot is nil. A
// slot's snapshot is older than the lock on the table, so with one this can fail with ErrSnapshotStale. So it can
// with any, if the table no longer has its name.
func (s *Store) OpenSnapshot(ctx context.Context, rows OutboxTable, snapshot *replication.Snapshot) (*Snapshot, error) {
	tx, err := s.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	v := &Snapshot{tx: tx, slot: s.slot, rows: rows}
	// A snapshot may stay idle while a long slot is read. Neither SET nor LOCK takes Postgres's snapshot, so the lock comes first.
	prepare := "SET LOCAL idle_in_transaction_session_timeout = 0;" + hashJoinsOnly + fmt.Sprintf("LOCK TABLE %s IN ACCESS SHARE MODE", rows.Table)
	if snapshot != nil {
		prepare = fmt.Sprintf("SET TRANSACTION SNAPSHOT %s; SELECT pg_advisory_xact_lock_shared(%d, %d); %s",
			sqltext.Literal(snapshot.Name), exportLockClass, snapshot.Exporter, prepare)
	}
	if _, err = tx.Exec(ctx, prepare); err == nil && snapshot != nil {
		if err = v.checkStorage(ctx); err == nil {
			err = v.checkColumns(ctx)
		}
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && (answer.Code == pgerrcode.UndefinedTable || isSnapshotGone(answer)) {
		err = ErrSnapshotStale
	}
	if err != nil {
		v.Discard(ctx)
		return nil, fmt.Errorf("taking a snapshot of %s: %w", rows.Table, err)
	}
	return v, nil
}

// isSnapshotGone reports whether an exported snapshot could not be imported, as happens once WatchRead has ended its exporter.
// The SQLSTATE differs between versions of Postgres.
func isSnapshotGone(answer *pgconn.PgError) bool {
	return answer.Routine == "ImportSnapshot" || answer.Routine == "SetTransactionSnapshot"
}

// checkStorage fails if the outbox's storage or partitions have changed since the snapshot. It compares the catalog's
// tables, which are read as of the snapshot, with its functions, which read the latest state.
func (v *Snapshot) checkStorage(ctx context.Context) error {
	var same bool
	err := v.tx.QueryRow(ctx, `
		WITH latest AS (SELECT to_regclass($1)::oid AS oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1))),
		     seen AS (SELECT oid, relfilenode FROM pg_class WHERE oid IN (`+replication.FamilySQL("to_regclass($1)")+`))
		SELECT bool_and(CASE
			WHEN latest.oid IS NULL THEN EXISTS (SELECT FROM pg_inherits WHERE inhdetachpending AND inhrelid IN (SELECT oid FROM seen))
			ELSE seen.relfilenode IS NOT DISTINCT FROM coalesce(pg_relation_filenode(latest.oid), 0) END)
		FROM latest FULL JOIN seen USING (oid)`, v.rows.Table.String()).Scan(&same)
	if err == nil && !same {
		return ErrSnapshotStale
	}
	return err
}

// checkColumns fails if a column has been dropped or renamed since the snapshot. A migration that copies a column's
// values to a new one, and then gives that the old name, would otherwise leave the snapshot's rows with NULL there.
func (v *Snapshot) checkColumns(ctx context.Context) error {
	// A statement is described by the latest catalog, while pg_attribute is read as of the snapshot.
	latest, err := v.tx.Conn().PgConn().Prepare(ctx, "", "SELECT * FROM "+v.rows.Table.String(), nil)
	if err != nil {
		return err
	}
	var columns []string
	for _, field := range latest.Fields {
		columns = append(columns, fmt.Sprintf("%d %s", field.TableAttributeNumber, field.Name))
	}
	var same bool
	err = v.tx.QueryRow(ctx, `
		SELECT bool_and(concat(attnum, ' ', attname) = ANY ($2)) FROM pg_attribute
		WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped`, v.rows.Table.String(), columns).Scan(&same)
	if err == nil && !same {
		return ErrSnapshotStale
	}
	return err
}

// Close ends the snapshot, and commits what it has recorded.
func (v *Snapshot) Close(ctx context.Context) error {
	return v.tx.Commit(ctx)
}

// Discard ends the snapshot, and undoes what it has recorded. After Close it does nothing.
func (v *Snapshot) Discard(ctx context.Context) {
	_ = v.tx.Rollback(ctx) // If this fails, pgx closes the connection.
}

// Within is the same snapshot of only these tables of the outbox's family. Ending either ends both.
// They are read through the outbox, because the relay's role may have no rights on a partition.
func (v *Snapshot) Within(ctx context.Context, tables []replication.Relation) (*Snapshot, error) {
	oids := make([]uint32, len(tables))
	for i, table := range tables {
		oids[i] = table.OID
	}
	narrowed := *v
	// The partitions' bounds let the planner leave out all the others.
	err := v.tx.QueryRow(ctx, `
		SELECT coalesce('tableoid IN (' || string_agg(oid::text, ',') || ') AND ('
			|| string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR ') || ')', 'false')
		FROM unnest($1::oid[]) oid`, oids).Scan(&narrowed.rows.only)
	return &narrowed, err
}

// IsEmpty reports whether the snapshot has no rows.
func (v *Snapshot) IsEmpty(ctx context.Context) (empty bool, err error) {
	err = v.tx.QueryRow(ctx, fmt.Sprintf("SELECT NOT EXISTS (SELECT FROM %s WHERE %s)", v.rows.Table, v.rows.onlySQL())).Scan(&empty)
	return empty, err
}

// CountRows is the number of rows in the snapshot.
func (v *Snapshot) CountRows(ctx context.Context) (count int64, err error) {
	err = v.tx.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM %s WHERE %s", v.rows.Table, v.rows.onlySQL())).Scan(&count)
	return count, err
}

// CountUnlisted is the number of rows that were never published, parked or skipped, and are not in doubt.
func (v *Snapshot) CountUnlisted(ctx context.Context) (count int64, err error) {
	if err = v.tx.QueryRow(ctx, "SELECT count(*) "+v.rows.UnlistedSQL(v.slot)).Scan(&count); err != nil {
		return 0, fmt.Errorf("comparing %s with the ledger: %w", v.rows.Table, err)
	}
	return count, nil
}

// CountListed is the number of rows that are in the ledger or parked, and not in doubt.
func (v *Snapshot) CountListed(ctx context.Context) (int64, error) {
	var others int64
	if err := v.tx.QueryRow(ctx, "SELECT count(*) "+v.rows.unlistedOrInDoubtSQL(v.slot)).Scan(&others); err != nil {
		return 0, fmt.Errorf("comparing %s with the ledger: %w", v.rows.Table, err)
	}
	all, err := v.CountRows(ctx)
	return all - others, err
}

// SkipUnlisted records the unlisted rows as skipped.
func (v *Snapshot) SkipUnlisted(ctx context.Context) error {
	_, err := v.tx.Exec(ctx, v.rows.SkipUnlistedSQL(v.slot))
	return err
}

// EachWithID visits the rows that have one of the ids, in no order.
func (v *Snapshot) EachWithID(ctx context.Context, ids []string, visit func(id string, row event.Event) error) error {
	list, err := textArray(v.tx.Conn(), v.rows.possibleIDs(ids))
	if err != nil {
		return err
	}
	reader := rowReader{conn: v.tx.Conn(), extra: 1}
	return reader.each(ctx, func(row event.Event, extra [][]byte) error { return visit(string(extra[0]), row) },
		fmt.Sprintf("SELECT o.*, %s FROM %s o WHERE %s ANY ($1::text[]::%s[])", v.rows.idTextSQL(), v.rows.Table, v.rows.idEqualsSQL("o"), v.rows.IDType), list)
}

// ListedByRecovery returns those of the ids that are parked, or in an entry that reaches this LSN and that a
// recovery wrote. A recovery's LSNs are odd, which no commit's is.
func (v *Snapshot) ListedByRecovery(ctx context.Context, ids []string, from event.LSN) (map[string]bool, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return idSet(ctx, v.tx.Conn(), `
		SELECT id FROM (
			SELECT unnest(ids), unnest(lsns) FROM cdcrelay.ledger WHERE slot = $2 AND max_lsn + 1 >= $3 AND (max_lsn - '0/0') % 2 = 1
			UNION ALL SELECT event_id, lsn - '0/0' FROM cdcrelay.dead_letters WHERE slot = $2 AND lsn + 1 >= $3
		) listed (id, lsn) WHERE lsn % 2 = 1 AND id IN (SELECT unnest($1::text[]))`, ids, v.slot, from)
}
