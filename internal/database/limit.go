package database

import (
	"context"
	"errors"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
)

// AdvisedConnectionLimit leaves room for an active relay, a standby instance and a command.
const AdvisedConnectionLimit = 20

// PeakConnections is the most connections that an active relay has open at once.
func PeakConnections(cfg config.Config) int {
	const (
		// The lock and the ledger, the stream, the watch of the catalog, and the watch of the topics.
		always = 4
		// Cleanup and reconciliation each have an OutboxReader.
		readers = 2 * 2
		// A wait for a standby, a wait for a migration to become visible, and the sign of life during a long transfer.
		waits = 3
	)
	if cfg.Listen != "" {
		return always + readers + waits + 1 // The metrics have their own.
	}
	return always + readers + waits
}

// ConnectionLimit is a CONNECTION LIMIT that applies to a session.
type ConnectionLimit struct {
	// On is ROLE or DATABASE, and Name is quoted for SQL.
	On, Name string
	Limit    int
}

// ConnectionLimits lists the limits on the role that logged in, and on its database. None applies to a superuser.
func ConnectionLimits(ctx context.Context, conn *pgx.Conn) ([]ConnectionLimit, error) {
	rows, _ := conn.Query(ctx, `
		SELECT kind, quote_ident(name), most FROM pg_roles, pg_database,
		  LATERAL (VALUES ('ROLE', rolname, rolconnlimit), ('DATABASE', datname, datconnlimit)) limits (kind, name, most)
		WHERE rolname = session_user AND datname = current_database() AND NOT rolsuper AND most >= 0`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ConnectionLimit])
}

// NoFreeConnection returns the problem if Postgres refused a connection because it has too many, or else nil.
// Connect leaves that error as it is, because a relay should keep trying.
func NoFreeConnection(err error) *problem.Error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || answer.Code != pgerrcode.TooManyConnections {
		return nil
	}
	return problem.New(problem.Setup, "Postgres refuses another connection: %s", answer.Message).
		WithFix("raise the CONNECTION LIMIT of the role or database that it names to %d or more; if it names neither, raise max_connections",
			AdvisedConnectionLimit)
}
