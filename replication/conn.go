// Package replication is the relay's way into Postgres: the table, the publication, the slot and the stream.
package replication

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/rawsocket"
)

// commandTimeout bounds the commands that the server answers at once.
const commandTimeout = 10 * time.Second

// Querier is a SQL connection, or a transaction on one.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

// Identity says which history of the WAL a server has, as a replication connection found it.
type Identity struct {
	// SystemID changes with initdb, and so with a dump and restore or pg_upgrade.
	SystemID string
	// Timeline rises with each promotion.
	Timeline int32
	// Flushed is the end of the WAL when the connection was made.
	Flushed event.LSN
	// history is the content of the timeline's history file.
	history string
}

// Conn is a replication connection that is not streaming yet.
type Conn struct {
	Identity
	// PID is the walsender's own. The one in the startup message may be a proxy's invention.
	PID int32

	conn   *pgconn.PgConn
	socket *socket
}

// Connect takes over config, and opens a replication connection with it.
func Connect(ctx context.Context, config *pgconn.Config) (*Conn, error) {
	c := &Conn{}
	config.RuntimeParams["replication"] = "database"
	// Only the connection that is being made is wrapped: pgconn also dials to cancel a command.
	config.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		c.socket = socketUnder(conn)
		return conn, nil
	}
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: rawsocket.Wrap(conn)}, nil
	}

	var err error
	if c.conn, err = pgconn.ConnectConfig(ctx, config); err != nil {
		return nil, err
	}
	if err := c.identify(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("identifying the server: %w", err)
	}
	return c, nil
}

func (c *Conn) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	system, err := pglogrepl.IdentifySystem(ctx, c.conn)
	if err != nil {
		return err
	}
	c.SystemID, c.Timeline, c.Flushed = system.SystemID, system.Timeline, event.LSN(system.XLogPos)

	if err := c.readHistory(ctx); err != nil {
		return err
	}
	results, err := c.conn.Exec(ctx, "SELECT pg_catalog.pg_backend_pid()").ReadAll()
	if err != nil {
		return err
	}
	pid, err := strconv.ParseInt(string(results[0].Rows[0][0]), 10, 32)
	c.PID = int32(pid)
	return err
}

// readHistory fetches the timeline's history now, because a connection that streams can no longer ask for it.
func (c *Conn) readHistory(ctx context.Context) error {
	if c.Timeline == 1 {
		return nil
	}
	history, err := pglogrepl.TimelineHistory(ctx, c.conn, c.Timeline)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.UndefinedFile {
		return nil // A server runs well without the file, and so must the relay.
	}
	c.history = string(history.Content)
	return err
}

// TimelineEnd is the LSN at which the server's history left an earlier timeline, however many promotions ago.
// It is 0 if the server does not descend from that timeline, or has lost its history file.
func (i Identity) TimelineEnd(timeline int32) event.LSN {
	for line := range strings.Lines(i.history) {
		// Each line is an ancestor timeline, the LSN at which it was left, and a reason.
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == strconv.Itoa(int(timeline)) {
			lsn, _ := event.ParseLSN(fields[1]) // Postgres would not have started with a malformed file.
			return lsn
		}
	}
	return 0
}

// Close ends the connection, which drops any temporary slot that it made. After Start it does nothing.
func (c *Conn) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.conn.Close(ctx) // The socket is closed whatever the server says.
}

// MajorVersion returns the server's major version, such as 15.
func MajorVersion(conn *pgconn.PgConn) int {
	var major int
	_, _ = fmt.Sscanf(conn.ParameterStatus("server_version"), "%d", &major) // Every server reports one.
	return major
}
