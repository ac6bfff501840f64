package database

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
)

// signOfLifeInterval is how long a transfer lasts before the relay shows that it is alive, and how often it does so from then on.
var signOfLifeInterval = timescale.Of(5 * time.Second)

// meteredSocket counts the bytes that pass in both directions.
type meteredSocket struct {
	net.Conn
	bytes atomic.Int64
}

func metered(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &meteredSocket{Conn: socket}, nil
	}
}

func (s *meteredSocket) Read(into []byte) (int, error) {
	n, err := s.Conn.Read(into)
	s.bytes.Add(int64(n))
	return n, err
}

// Write sends a large message in pieces, so that the count moves meanwhile.
func (s *meteredSocket) Write(data []byte) (written int, err error) {
	const piece = 128 << 10
	for written < len(data) && err == nil {
		var n int
		n, err = s.Conn.Write(data[written:min(len(data), written+piece)])
		written += n
		s.bytes.Add(int64(n))
	}
	return written, err
}

// Transfer runs work that may move a large event over the connection of the relay's lock, which Connect has opened.
//
// Over a slow link that can take any time, so the work is given up only once no byte has moved for as long as silence.
// Postgres cannot tell such a transfer from a frozen client, whose session a standby would end. So while it lasts, a second
// connection shows that the relay is alive.
func Transfer(ctx context.Context, cfg config.Config, ledger *store.Store, silence time.Duration, work func(context.Context) error) error {
	socket := ledger.Conn().PgConn().Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	moved := &socket.(*meteredSocket).bytes
	silent := fmt.Errorf("no byte has passed to or from Postgres for %s: %w", silence, context.DeadlineExceeded)

	ctx, cancel := context.WithCancelCause(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel(nil)
	watchers.Go(func() {
		for last, movedAt := moved.Load(), time.Now(); poll.Sleep(ctx, time.Second) == nil; {
			if now := moved.Load(); now != last {
				last, movedAt = now, time.Now()
			} else if time.Since(movedAt) >= silence {
				cancel(silent)
			}
		}
	})
	watchers.Go(func() {
		for poll.Sleep(ctx, signOfLifeInterval) == nil {
			// A failure is tried again. At worst, a standby takes over.
			_ = WithStore(ctx, cfg, func(beside *store.Store) error { return beside.ShowAlive(ctx, signOfLifeInterval) })
		}
	})
	err := work(ctx)
	if err != nil && context.Cause(ctx) == silent { //nolint:errorlint // It is this very error or another.
		return silent
	}
	return err
}
