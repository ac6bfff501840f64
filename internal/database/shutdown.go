package database

import (
	"context"
	"crypto/tls"
	"errors"
	"syscall"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/libpq"
)

const probeTimeout = 2 * time.Second

// errShuttingDown is transient: the caller disconnects, and tries to connect again until a server is back.
var errShuttingDown = errors.New("the server takes no new connections, and may be waiting for the relay to disconnect so that it can shut down")

// CheckShutdown fails if the server may be waiting for this connection to end. Whoever keeps a connection open for good
// calls it every few seconds, and disconnects if it fails.
//
// A smart shutdown refuses new connections, and waits for the open ones without telling them. The relay's would keep the
// database from restarting, and its services locked out, for ever. But while other clients are connected to the database
// the server waits for them anyway, and they may still write events, so until they have gone the relay carries on.
func CheckShutdown(ctx context.Context, cfg config.Config, conn *pgx.Conn) error {
	// Postgres hides the backend_type of another role's process. Such a process counts as a client.
	var hasClients bool
	err := conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE datname = current_database() AND usesysid IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend'
			  AND application_name NOT IN ('cdcrelay', current_setting('application_name'))
			  AND pid NOT IN (SELECT pid FROM pg_stat_replication))`).Scan(&hasClients)
	if err == nil && !hasClients && refusesConnections(ctx, cfg, conn) {
		return errShuttingDown
	}
	return err
}

// refusesConnections begins another connection to the address that conn leads to, as pg_isready does. It sends no
// password, because a server that is shutting down says so before it asks for one.
func refusesConnections(ctx context.Context, cfg config.Config, conn *pgx.Conn) bool {
	settings, err := parse(cfg)
	if err != nil {
		return false // A file is in the middle of its rotation.
	}
	socket := conn.PgConn().Conn()
	_, encrypted := socket.(*tls.Conn)
	peer := socket.RemoteAddr()
	found := libpq.KeepAttempts(&settings.Config, func(attempt *pgconn.FallbackConfig) bool {
		network, address := pgconn.NetworkAddress(attempt.Host, attempt.Port)
		return (attempt.TLSConfig != nil) == encrypted && network == peer.Network() && (network == "tcp" || address == peer.String())
	})
	if !found {
		return false
	}
	settings.LookupFunc = func(context.Context, string) ([]string, error) { return []string{peer.String()}, nil }
	settings.RequireAuth, settings.ValidateConnect, settings.AfterConnect = "none", nil, nil

	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probe, err := pgconn.ConnectConfig(ctx, &settings.Config)
	if err == nil {
		_ = probe.Close(ctx) // The socket is closed whatever the server says.
		return false
	}
	// A Kubernetes Service stops forwarding new connections to a pod that is terminating, and refuses them itself.
	answer, answered := errors.AsType[*pgconn.PgError](err)
	return answered && answer.Code == pgerrcode.CannotConnectNow || errors.Is(err, syscall.ECONNREFUSED)
}
