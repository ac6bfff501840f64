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
	tx     pgx.Tx
	slot   string
	tables OutboxTables
	// layouts are those of the tables, once they have been needed.
	layouts []*event.Layout
}

// OpenSnapshot shows the database as it was when a new slot was made, or as it is now if the slot's snapshot is nil. A
// slot's snapshot is older than the lock on the table, so with one this can fail with ErrSnapshotStale. So it can
// with any, if the table no longer has its name.
func (s *Store) OpenSnapshot(ctx context.Context, tables OutboxTables, snapshot *replication.Snapshot) (*Snapshot, error) {
	tx, err := s.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	v := &Snapshot{tx: tx, slot: s.slot, tables: tables}
	// A snapshot may stay idle while a long slot is read. Neither SET nor LOCK takes Postgres's snapshot, so the lock comes first.
	prepare := "SET LOCAL idle_in_transaction_session_timeout = 0;" + hashJoinsOnly + tables.lockSQL("ACCESS SHARE")
	if snapshot != nil {
		prepare = fmt.Sprintf("SET TRANSACTION SNAPSHOT %s; SELECT pg_advisory_xact_lock_shared(%d, %d); %s",
			sqltext.Literal(snapshot.Name), exportLockClass, snapshot.Exporter, prepare)
	}
	_, err = tx.Exec(ctx, prepare)
	for i := 0; i < len(tables) && err == nil && snapshot != nil; i++ {
		if err = v.checkStorage(ctx, tables[i].Table); err == nil {
			err = v.checkColumns(ctx, tables[i].Table)
		}
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && (answer.Code == pgerrcode.UndefinedTable || answer.Code == pgerrcode.InvalidSchemaName || isSnapshotGone(answer)) {
		err = ErrSnapshotStale
	}
	if err != nil {
		v.Discard(ctx)
		return nil, fmt.Errorf("taking a snapshot of %s: %w", tables, err)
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
func (v *Snapshot) checkStorage(ctx context.Context, table sqltext.TableName) error {
	var same bool
	err := v.tx.QueryRow(ctx, `
		WITH latest AS (SELECT to_regclass($1)::oid AS oid UNION SELECT relid FROM pg_partition_tree(to_regclass($1))),
		     seen AS (SELECT oid, relfilenode FROM pg_class WHERE oid IN (`+replication.FamilySQL("to_regclass($1)")+`))
		SELECT bool_and(CASE
			WHEN latest.oid IS NULL THEN EXISTS (SELECT FROM pg_inherits WHERE inhdetachpending AND inhrelid IN (SELECT oid FROM seen))
			ELSE seen.relfilenode IS NOT DISTINCT FROM coalesce(pg_relation_filenode(latest.oid), 0) END)
		FROM latest FULL JOIN seen USING (oid)`, table.String()).Scan(&same)
	if err == nil && !same {
		return ErrSnapshotStale
	}
	return err
}

// checkColumns fails if a column has been dropped or renamed since the snapshot. A migration that copies a column's
// values to a new one, and then gives that the old name, would otherwise leave the snapshot's rows with NULL there.
func (v *Snapshot) checkColumns(ctx context.Context, table sqltext.TableName) error {
	// A statement is described by the latest catalog, while pg_attribute is read as of the snapshot.
	latest, err := v.tx.Conn().PgConn().Prepare(ctx, "", "SELECT * FROM "+table.String(), nil)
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
		WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped`, table.String(), columns).Scan(&same)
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
func (v *Snapshot) Within(ctx context.Context, relations []replication.Relation) (*Snapshot, error) {
	oids, roots := make([]uint32, len(relations)), make([]uint32, len(relations))
	for i, relation := range relations {
		oids[i], roots[i] = relation.OID, relation.Root
	}
	// The partitions' bounds let the planner leave out all the others.
	rows, _ := v.tx.Query(ctx, `
		SELECT root, 'tableoid IN (' || string_agg(oid::text, ',') || ') AND (' || string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR ') || ')'
		FROM unnest($1::oid[], $2::oid[]) given (oid, root) GROUP BY root`, oids, roots)
	conditions := map[uint32]string{}
	var root uint32
	var condition string
	_, err := pgx.ForEachRow(rows, []any{&root, &condition}, func() error {
		conditions[root] = condition
		return nil
	})
	narrowed := &Snapshot{tx: v.tx, slot: v.slot}
	for _, table := range v.tables {
		if table.only = conditions[table.OID]; table.only != "" {
			narrowed.tables = append(narrowed.tables, table)
		}
	}
	return narrowed, err
}

// Relabelled is the same snapshot, in which some tables' rows pass for those of others. It leaves out the other tables.
func (v *Snapshot) Relabelled(labels map[event.Label]event.Label) *Snapshot {
	relabelled := &Snapshot{tx: v.tx, slot: v.slot}
	for _, table := range v.tables {
		if label, found := labels[table.Label]; found {
			table.Label = label
			relabelled.tables = append(relabelled.tables, table)
		}
	}
	return relabelled
}

// IsEmpty reports whether the snapshot has no rows.
func (v *Snapshot) IsEmpty(ctx context.Context) (empty bool, err error) {
	err = v.tx.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM "+v.tables.everyRowSQL()+")").Scan(&empty)
	return empty, err
}

// CountRows is the number of rows in the snapshot that are events.
func (v *Snapshot) CountRows(ctx context.Context) (count int64, err error) {
	err = v.tx.QueryRow(ctx, "SELECT count(*) FROM "+v.tables.eventsSQL()).Scan(&count)
	return count, err
}

// CountEveryRow is CountRows with the rows that do not match --where.
func (v *Snapshot) CountEveryRow(ctx context.Context) (count int64, err error) {
	err = v.tx.QueryRow(ctx, "SELECT count(*) FROM "+v.tables.everyRowSQL()).Scan(&count)
	return count, err
}

// CountUnlisted is the number of rows that were never published, parked or skipped, and are not in doubt.
func (v *Snapshot) CountUnlisted(ctx context.Context) (count int64, err error) {
	if err = v.tx.QueryRow(ctx, "SELECT count(*) "+v.tables.UnlistedSQL(v.slot)).Scan(&count); err != nil {
		return 0, fmt.Errorf("comparing %s with the ledger: %w", v.tables, err)
	}
	return count, nil
}

// CountListed is the number of rows that are in the ledger or parked, and not in doubt.
func (v *Snapshot) CountListed(ctx context.Context) (int64, error) {
	var others int64
	if err := v.tx.QueryRow(ctx, "SELECT count(*) "+v.tables.unlistedOrInDoubtSQL(v.slot)).Scan(&others); err != nil {
		return 0, fmt.Errorf("comparing %s with the ledger: %w", v.tables, err)
	}
	all, err := v.CountRows(ctx)
	return all - others, err
}

// SkipUnlisted records the unlisted rows as skipped.
func (v *Snapshot) SkipUnlisted(ctx context.Context) error {
	_, err := v.tx.Exec(ctx, v.tables.skipUnlistedSQL(v.slot))
	return err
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
