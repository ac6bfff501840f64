package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// ErrRowsLocked means that another session holds a lock on rows that are to be deleted.
var ErrRowsLocked = errors.New("another session has locked some of the key's rows")

// KeyRows are the rows of one key in the outbox, or in a table that was detached from it.
type KeyRows struct {
	// Key is the key as Postgres prints it in this table.
	Key string

	conn   *pgx.Conn
	rows   OutboxTable
	source route.Reference
	// condition holds for a row o whose key is $2, or, if the key is a member, may be. It is "" if the column cannot hold the key.
	condition string
}

// KeyRowsOf prepares the search for a key, which may be in any spelling that the column's type reads. Call it outside a
// transaction. The table must have both columns.
func (s *Store) KeyRowsOf(ctx context.Context, table *replication.Table, rows OutboxTable, source route.Reference, typed string) (_ *KeyRows, err error) {
	k := &KeyRows{conn: s.conn, source: source, rows: rows}
	k.Key, k.condition, err = s.keyCondition(ctx, table, source, typed)
	return k, err
}

// DetachedKeyRows is KeyRowsOf for a former partition, whose columns have the names and types that they had when it left.
// It returns nil if the table lacks either column.
func (s *Store) DetachedKeyRows(ctx context.Context, detached DetachedTable, outbox *replication.Table, rows OutboxTable, source route.Reference, key string) (*KeyRows, error) {
	today := outbox.Column(source.Column)
	idColumn := detached.column(outbox, *outbox.Column(rows.IDColumn))
	source.Column = detached.column(outbox, *today)
	table, err := replication.InspectTable(ctx, s.conn, detached.Name)
	if err != nil || table == nil || table.Column(idColumn) == nil || table.Column(source.Column) == nil {
		return nil, err
	}
	k, err := s.KeyRowsOf(ctx, table, NewOutboxTable(table, rows.Label, idColumn, rows.Filter), source, key)
	if source.Member == "" && today.BaseType == "uuid" && table.Column(source.Column).BaseType != "uuid" {
		k.condition = "pg_catalog.lower(pg_catalog.concat(o." + sqltext.Identifier(source.Column) + ")) = $2"
	}
	return k, err
}

// Fits reports whether the key is a value that the key column can hold.
func (k *KeyRows) Fits() bool { return k.condition != "" }

// Table is the name of the table.
func (k *KeyRows) Table() sqltext.TableName { return k.rows.Table }

// where returns the condition on the key's rows o, and its arguments. Unless among is nil, it holds only for the rows with
// those ids or with none, which the id's index can find. Call it within a transaction.
func (k *KeyRows) where(ctx context.Context, among []string) (where string, args []any, err error) {
	where = "$1::text[] IS NULL AND " + k.condition
	if among != nil {
		if among, err = k.rows.castableIDs(ctx, k.conn, k.rows.ownIDs(among)); err != nil {
			return "", nil, err
		}
		id := "o." + sqltext.Identifier(k.rows.IDColumn)
		if slices.Contains(takesAnyText, k.rows.IDType) {
			among = append(among, "")
		}
		where = fmt.Sprintf("(%s ANY ($1::text[]::%s[]) OR %s IS NULL) AND %s", k.rows.idEqualsSQL("o"), k.rows.IDType, id, k.condition)
	}
	where += " AND " + k.rows.filterSQL()
	if k.source.Member != "" {
		exact, err := narrowToMember(ctx, k.conn, k.rows.Table, k.source, where, among, k.Key)
		if err != nil {
			return "", nil, err
		}
		where += " AND " + exact
	}
	return where, []any{among, keyArgument(k.source, k.Key)}, nil
}

// IDs returns the id of each of the key's rows, or "" for a row without one. Unless among is nil, it leaves out other ids.
func (k *KeyRows) IDs(ctx context.Context, among []string) (ids []string, err error) {
	if k.condition == "" {
		return nil, nil
	}
	err = pgx.BeginFunc(ctx, k.conn, func(pgx.Tx) error {
		ids, err = k.ids(ctx, among)
		return err
	})
	return ids, err
}

func (k *KeyRows) ids(ctx context.Context, among []string) ([]string, error) {
	where, args, err := k.where(ctx, among)
	if err != nil {
		return nil, err
	}
	rows, _ := k.conn.Query(ctx, fmt.Sprintf("SELECT %s FROM %s o WHERE %s", k.rows.idTextSQL(), k.rows.Table, where), args...)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("looking for the key in %s: %w", k.rows.Table, err)
	}
	return ids, nil
}

// OtherKeys finds the rows that have one of these ids and another key. For each id it gives the event.PayloadChecksum of
// its row, which tells whether the row still holds what was published.
func (k *KeyRows) OtherKeys(ctx context.Context, ids []string, payloadColumn string) (checksums map[string]uint32, err error) {
	payload := "NULL"
	if payloadColumn != "" {
		payload = "o." + sqltext.Identifier(payloadColumn)
	}
	checksums = map[string]uint32{}
	err = pgx.BeginFunc(ctx, k.conn, func(pgx.Tx) error {
		ids, err := k.rows.castableIDs(ctx, k.conn, k.rows.ownIDs(ids))
		if err != nil || len(ids) == 0 {
			return err
		}
		list, err := textArray(k.conn, ids)
		if err != nil {
			return err
		}
		reader, path := rowReader{conn: k.conn, extra: 1}, k.source.Member.Path()
		return reader.each(ctx, func(row event.Event, extra [][]byte) error {
			if key := keyOf(row, path); key == nil || string(key) != k.Key {
				checksums[string(extra[0])] = event.PayloadChecksum(key, row.Values[1])
			}
			return nil
		}, fmt.Sprintf("SELECT o.%s AS key, %s AS payload, %s FROM %s o WHERE %s ANY ($1::text[]::%s[])",
			sqltext.Identifier(k.source.Column), payload, k.rows.idTextSQL(), k.rows.Table, k.rows.idEqualsSQL("o"), k.rows.IDType), list)
	})
	return checksums, err
}

// CheckDeletable refuses if the role may not delete the rows, or if that would change other rows too.
func (k *KeyRows) CheckDeletable(ctx context.Context) error {
	var role string
	var granted bool
	err := k.conn.QueryRow(ctx, "SELECT current_user, has_table_privilege($1::text::regclass, 'DELETE')", k.rows.Table.String()).Scan(&role, &granted)
	if err != nil {
		return err
	}
	if !granted {
		return lacksRights(role, "DELETE", k.rows.Table)
	}
	return checkNoCascade(ctx, k.conn, OutboxTables{k.rows}, "nothing was erased")
}

// CheckReadable refuses a former partition that the role may not search.
func (s *Store) CheckReadable(ctx context.Context, detached DetachedTable) error {
	if detached.Readable {
		return nil
	}
	var role string
	if err := s.conn.QueryRow(ctx, "SELECT current_user").Scan(&role); err != nil {
		return err
	}
	return lacksRights(role, "SELECT, DELETE", detached.Name)
}

func lacksRights(role, rights string, table sqltext.TableName) error {
	return problem.New(problem.Setup, "nothing was erased, because the role %s lacks %s on %s", sqltext.Identifier(role), rights, table).
		WithFix("connect as the table's owner, or have the owner run: GRANT %s ON %s TO %s;", rights, table, sqltext.Identifier(role))
}

// Delete deletes the key's rows that have these ids or none, and fails if any of them stays. Call it within Erasing.
func (k *KeyRows) Delete(ctx context.Context, ids []string) error {
	// The lock keeps a cascading key from being added between the check and the commit.
	if _, err := k.conn.Exec(ctx, fmt.Sprintf("LOCK TABLE %s IN ROW EXCLUSIVE MODE", k.rows.Table)); err != nil {
		return err
	}
	if err := k.CheckDeletable(ctx); err != nil {
		return err
	}
	where, args, err := k.where(ctx, ids)
	if err != nil {
		return err
	}
	// A service may be waiting for a row that is deleted already, so this does not wait long for another one.
	// The table's triggers may use names without a schema.
	if _, err := k.conn.Exec(ctx, "SET LOCAL lock_timeout = '100ms'; SET CONSTRAINTS ALL IMMEDIATE; SELECT "+sqltext.UserPathSQL); err != nil {
		return err
	}
	_, err = k.conn.Exec(ctx, fmt.Sprintf("DELETE FROM %s o WHERE %s", k.rows.Table, where), args...)
	if answer, refused := errors.AsType[*pgconn.PgError](err); refused && answer.Severity != "FATAL" {
		return k.explainRefusal(answer)
	}
	if err != nil {
		return err
	}
	if _, err := k.conn.Exec(ctx, "SET LOCAL lock_timeout = 0; SELECT "+sqltext.SafePathSQL); err != nil {
		return err
	}
	left, err := k.ids(ctx, ids)
	if err != nil || len(left) == 0 {
		return err
	}
	return problem.New(problem.Setup, "nothing was erased, because a trigger or a rule of %s keeps %d of the key's rows from being deleted", k.rows.Table, len(left)).
		WithFix("let this role's deletes through, and run this again")
}

// explainRefusal leaves out Postgres's message, which may quote the row.
func (k *KeyRows) explainRefusal(answer *pgconn.PgError) error {
	switch answer.Code {
	case pgerrcode.LockNotAvailable, pgerrcode.DeadlockDetected:
		return ErrRowsLocked
	case pgerrcode.ForeignKeyViolation, pgerrcode.RestrictViolation:
		referrer := sqltext.TableName{Schema: answer.SchemaName, Name: answer.TableName}
		return problem.New(problem.Setup, "nothing was erased, because rows of %s refer to the key's rows, by the foreign key %s", referrer, sqltext.Identifier(answer.ConstraintName)).
			WithFix("delete those rows first, and run this again")
	}
	return problem.New(problem.Setup, "nothing was erased, because Postgres refused the DELETE from %s with SQLSTATE %s", k.rows.Table, answer.Code).
		WithFix("Postgres's log has the message; look at the table's triggers and its replica identity")
}

// Sharers lists the slots of all relays that read rows of this relay's table, its own included.
func (s *Store) Sharers(ctx context.Context) ([]string, error) {
	rows, _ := s.conn.Query(ctx, "SELECT $1::text UNION SELECT other.slot "+sharersSQL, s.slot)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
