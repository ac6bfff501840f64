package database

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
)

// watchEndLimit is how long a read that has ended waits to hear that its watch has too.
const watchEndLimit = 10 * time.Second

// ErrGaveWay means that a read of the outbox was ended, because a migration was waiting for its lock.
var ErrGaveWay = errors.New("a migration was waiting for the outbox")

// OutboxReader runs work that locks the outbox, and gives way to migrations.
//
// Even a plain SELECT keeps ALTER TABLE waiting, and every insert then queues behind the ALTER TABLE. So the work runs
// on a connection of its own, which a second connection watches, and ends as soon as a migration waits for it.
//
// The work should wait for nothing but Postgres, or each migration would undo it. To publish rows, copy them within the
// work (store.Store.CopyMissed), and read the copy afterwards, which takes no lock.
//
// An OutboxReader connects when it is first used, and serves one goroutine at a time. Close it when done.
type OutboxReader struct {
	Config config.Config
	// Ledger lends its slot and its claim. Its connection is never used.
	Ledger *store.Store
	// Log, if set, is told each time that Read gives way.
	Log *slog.Logger

	conn, watcher *pgx.Conn
}

// ReadWork is what an OutboxReader runs. It must end every transaction that it begins.
type ReadWork func(ctx context.Context, reader *store.Store) error

// ReadOutbox is Read on an OutboxReader that lasts for this one call.
func ReadOutbox(ctx context.Context, cfg config.Config, ledger *store.Store, work ReadWork) error {
	reader := &OutboxReader{Config: cfg, Ledger: ledger}
	defer reader.Close()
	return reader.Read(ctx, work)
}

// Read runs the work, and runs it again from its beginning each time that it has had to give way.
// It needs no pause in between, because the next try queues behind the migration. A statement with CONCURRENTLY has no
// queue, but it waits only for the transactions that were open when it began to wait, and so not for the next try.
func (r *OutboxReader) Read(ctx context.Context, work ReadWork) error {
	for {
		if err := r.Try(ctx, work); !errors.Is(err, ErrGaveWay) {
			return err
		}
		if r.Log != nil {
			r.Log.Info("gave way to a migration; reading the outbox again once it has finished")
		}
	}
}

// Try runs the work once. If that has to give way, Try returns ErrGaveWay, and the reader's connection is gone.
func (r *OutboxReader) Try(ctx context.Context, work ReadWork) error {
	reader, err := r.Store(ctx)
	if err != nil {
		return err
	}
	if err := r.connect(ctx, &r.watcher); err != nil {
		return err
	}
	pid, err := reader.BeginRead(ctx)
	if err != nil {
		return err
	}
	workCtx, stopWork := context.WithCancel(ctx)
	defer stopWork()
	watchCtx, stopWatch := context.WithCancel(ctx)
	defer stopWatch()
	watcher, watched := r.Ledger.On(r.watcher), make(chan error, 1)
	go func() {
		defer stopWork() // The work must not go on unwatched.
		ended, err := watcher.WatchRead(watchCtx, pid)
		if ended {
			err = ErrGaveWay
		}
		watched <- err
	}()

	err = work(workCtx, reader)
	defer time.AfterFunc(watchEndLimit, stopWatch).Stop()
	endErr := reader.EndRead(watchCtx)
	if endErr != nil {
		Close(r.conn)
	}
	switch watchErr := <-watched; {
	case watchErr == nil:
		return cmp.Or(err, endErr)
	case err != nil && watchCtx.Err() != nil:
		return err
	default:
		r.Close()
		return watchErr
	}
}

// Store returns the Store that the work runs on, for statements that lock no outbox.
// Its connection, and any copy of rows on it, lasts until the reader gives way or is closed.
func (r *OutboxReader) Store(ctx context.Context) (*store.Store, error) {
	if err := r.connect(ctx, &r.conn); err != nil {
		return nil, err
	}
	return r.Ledger.On(r.conn), nil
}

func (r *OutboxReader) connect(ctx context.Context, conn **pgx.Conn) (err error) {
	if *conn == nil || (*conn).IsClosed() {
		*conn, err = Connect(ctx, r.Config)
	}
	return err
}

// Close ends the reader's connections. It connects again if it is used after that.
func (r *OutboxReader) Close() {
	for _, conn := range []*pgx.Conn{r.conn, r.watcher} {
		if conn != nil {
			Close(conn)
		}
	}
	r.conn, r.watcher = nil, nil
}
