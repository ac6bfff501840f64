// Package database opens the relay's connections to Postgres, all with the same session settings.
package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/libpq"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
	"cdcrelay/replication"
)

const (
	oldestVersion  = 14
	connectTimeout = 5 * time.Second
	closeTimeout   = time.Second
)

// pinned are the settings of every session. They override the server's, the database's and the role's, and survive a reload.
var pinned = map[string]string{
	// A value must print the same in the stream and in a query, today and at a replay.
	"client_encoding": "UTF8", "DateStyle": "ISO,MDY", "TimeZone": "UTC", "IntervalStyle": "postgres",
	"bytea_output": "hex", "extra_float_digits": "3", "lc_monetary": "C", "standard_conforming_strings": "on",
	// Postgres 18 skips a missing publication's rows with only a warning.
	"client_min_messages": "warning",
	// A policy that would hide rows becomes an error.
	"row_security": "off",
	// "off" could lose a ledger write after the slot has moved. "on" would wait for an absent standby.
	"synchronous_commit": "local",
	// A frozen relay must let go of its slot and of its row locks.
	"wal_sender_timeout": timescale.Of(30 * time.Second).String(), "idle_in_transaction_session_timeout": "30s",
	// Limits meant for services must not cut a long recovery short.
	"statement_timeout": "0", "lock_timeout": "0", "idle_session_timeout": "0",
	"default_transaction_read_only": "off", "default_transaction_isolation": "read committed",
	// Compiling the ledger's queries takes longer than running them.
	"jit": "off",
}

// Connect opens a SQL connection to the primary.
func Connect(ctx context.Context, cfg config.Config) (*pgx.Conn, error) {
	settings, err := prepare(ctx, cfg)
	if err != nil {
		return nil, err
	}
	settings.DialFunc = metered(settings.DialFunc)
	conn, err := pgx.ConnectConfig(ctx, settings)
	if err != nil {
		return nil, explainConnect(err, &settings.Config)
	}
	return conn, nil
}

// ConnectReplication opens a replication connection to the primary.
func ConnectReplication(ctx context.Context, cfg config.Config) (*replication.Conn, error) {
	settings, err := prepare(ctx, cfg)
	if err != nil {
		return nil, err
	}
	settings.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error { return finishSession(ctx, conn, true) }
	conn, err := replication.Connect(ctx, &settings.Config)
	if err != nil {
		return nil, explainReplication(err, &settings.Config)
	}
	return conn, nil
}

// Close ends a connection without waiting long for a silent server.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever the server says.
}

// prepare builds a connection's settings. It reads every file again, so that each connection has the current credentials.
func prepare(ctx context.Context, cfg config.Config) (*pgx.ConnConfig, error) {
	settings, err := parse(cfg)
	if err == nil {
		err = setPassword(ctx, cfg, &settings.Config)
	}
	// A file may be missing or half written in the middle of its rotation.
	if found, ok := errors.AsType[*problem.Error](err); ok {
		return nil, rejected(found)
	}
	return settings, err
}

func parse(cfg config.Config) (*pgx.ConnConfig, error) {
	url, err := cfg.CurrentDatabaseURL()
	if err != nil {
		return nil, err
	}
	settings, err := libpq.Parse(url)
	if problem.KindOf(err) != 0 {
		return nil, err
	}
	if err != nil {
		// pgx's message quotes the URL.
		return nil, problem.New(problem.Usage, "--database-url or a PG* variable cannot be read").
			WithFix("check its spelling, and that the files that it names exist")
	}
	// Setting names ignore case, and the order of a startup message is a map's.
	maps.DeleteFunc(settings.RuntimeParams, func(given, _ string) bool {
		for name := range pinned {
			if strings.EqualFold(given, name) {
				return true
			}
		}
		return given == "replication"
	})
	maps.Copy(settings.RuntimeParams, pinned)
	settings.RuntimeParams["application_name"] = cmp.Or(settings.RuntimeParams["application_name"], "cdcrelay")
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, connectTimeout)
	settings.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	// pgx allocates its caches whole, and no connection uses more statements than this at a time.
	const cachedStatements = 64
	settings.StatementCacheCapacity = min(settings.StatementCacheCapacity, cachedStatements)
	settings.DescriptionCacheCapacity = min(settings.DescriptionCacheCapacity, cachedStatements)
	settings.OnNotice = noteCancelledWait
	settings.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error { return finishSession(ctx, conn, false) }
	return settings, nil
}

// finishSession pins what depends on the server, and so cannot be a startup parameter.
func finishSession(ctx context.Context, conn *pgconn.PgConn, forReplication bool) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()

	// The stream prints its values on the user's path. A replication connection calls no function by a bare name.
	path := sqltext.Literal(sqltext.SafePath)
	if forReplication {
		path = sqltext.CurrentPathSQL
	}
	statements := []string{
		"SELECT pg_catalog.set_config('" + sqltext.UserPathSetting + "', " + sqltext.CurrentPathSQL + ", false)",
		"SELECT pg_catalog.set_config('search_path', " + path + ", false)",
	}
	if replication.MajorVersion(conn) >= 17 {
		statements = append(statements, "SET transaction_timeout = 0")
	}
	// SQL_ASCII stores any bytes. Asking for UTF-8 would stop the stream at the first row that is not.
	if conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		statements = append(statements, "SET client_encoding = 'SQL_ASCII'")
	}
	for _, statement := range statements {
		if err := conn.Exec(ctx, statement).Close(); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// WithStore connects, runs work on the relay's store, and disconnects. It passes work's error through Explain.
func WithStore(ctx context.Context, cfg config.Config, work func(*store.Store) error) error {
	conn, err := Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer Close(conn)
	return Explain(work(store.New(conn, cfg.Slot)))
}
