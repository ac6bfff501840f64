package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// idEqualsSQL is the id of the outbox row with this alias, followed by its type's own "=", which its index
// answers. That operator may be outside pg_catalog, as citext's is. The cast makes the types fit it exactly,
// so that no other operator in its schema can be chosen. Compare with a value of IDType.
func (r OutboxTable) idEqualsSQL(alias string) string {
	return alias + "." + sqltext.Identifier(r.IDColumn) + "::" + r.IDType + " " + r.IDEquals
}

// printedOnUserPathSQL makes a query print its values as the stream does, which is on the user's path: a regclass
// or a regtype has its schema only if that is not on the path. Postgres has resolved the query's own names
// by the time that the path changes. Call restoreSafePath once the rows are read.
func printedOnUserPathSQL(query string) string {
	return "SELECT * FROM (" + query + ") printed WHERE (SELECT " + sqltext.UserPathSQL + ") IS NOT NULL"
}

// restoreSafePath ends a switch to the user's path. Outside a transaction, that has ended with its statement.
func restoreSafePath(ctx context.Context, conn *pgx.Conn) error {
	if conn.PgConn().TxStatus() != 'T' {
		return nil
	}
	_, err := conn.Exec(ctx, "SELECT "+sqltext.SafePathSQL)
	return err
}
