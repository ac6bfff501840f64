// Package cleanup deletes published rows at their retention, takes deleted rows off the ledger, and expires the archive.
package cleanup

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

const (
	interval = time.Second
	// turn is how long one kind of work goes on before the others get theirs.
	turn = 2 * time.Second
	// roundLimit ends a round whose connection has gone silent.
	roundLimit   = 3 * time.Minute
	failurePause = 5 * time.Second
	// Without an index every query reads the whole table, so cleanup rests this many times as long as it worked.
	unindexedRest = 20
	warnInterval  = 10 * time.Minute
	// prunerLife is how long a reading of the catalog is used again, for each table that it covers.
	prunerLife = 50 * time.Millisecond
)

// Cleaner works beside one session of the relay, on connections of its own.
type Cleaner struct {
	cfg config.Config
	log *slog.Logger
	// ledger is on the reader's connection, once there is one.
	ledger *store.Store
	reader *database.OutboxReader
	box    *preflight.Outbox
	// pruner is that of an earlier round, until prunerExpires. It is nil after a failure.
	pruner        *store.Pruner
	prunerExpires time.Time
	// newEntries counts the entries written since the last round. It is the only field that the pipeline's goroutine touches.
	newEntries atomic.Int64

	expiry expiry
	search search
	copies copies
	// warnings throttles each message by itself.
	warnings map[string]*rate.Sometimes
}

// New returns a Cleaner that writes under the given Store's claim. It never uses that Store's connection.
func New(cfg config.Config, log *slog.Logger, ledger *store.Store, box *preflight.Outbox) *Cleaner {
	return &Cleaner{
		cfg: cfg, log: log, reader: &database.OutboxReader{Config: cfg, Ledger: ledger.On(nil)}, box: box,
		expiry: newExpiry(cfg.Retention), copies: copies{archiveAge: cfg.Archive}, warnings: map[string]*rate.Sometimes{},
	}
}

// Note tells the Cleaner of a ledger transaction, so that it knows that there is work. It does not block.
func (c *Cleaner) Note(changes event.Changes) {
	entriesFor := func(events int) int64 { return int64((events + store.EntrySize - 1) / store.EntrySize) }
	c.newEntries.Add(entriesFor(len(changes.Published)) + entriesFor(len(changes.Discarded)))
}

// Run cleans up until ctx ends. It logs its failures and tries again, since none of them affects delivery.
func (c *Cleaner) Run(ctx context.Context) {
	defer c.reader.Close()
	for pause := time.Duration(0); poll.Sleep(ctx, pause) == nil; {
		var err error
		pause, err = c.runOnce(ctx)
		if err != nil {
			c.pruner = nil
		}
		answer, _ := errors.AsType[*pgconn.PgError](err)
		switch {
		case err == nil, ctx.Err() != nil:
		case errors.Is(err, store.ErrSuperseded), errors.Is(err, store.ErrTableReplaced):
			pause = failurePause // The session notices these itself.
		case errors.Is(err, store.ErrReconciling), errors.Is(err, database.ErrGaveWay), answer != nil && answer.Code == pgerrcode.LockNotAvailable:
			pause = interval
		default:
			c.warn("cleanup failed; delivery goes on", "error", database.Explain(err).Error())
			c.reader.Close()
			pause = failurePause
		}
	}
}

// runOnce does one round, and returns how long to rest. With nothing due and no new events, it does not touch the database.
func (c *Cleaner) runOnce(ctx context.Context) (time.Duration, error) {
	if entries := c.newEntries.Swap(0); entries > 0 {
		c.expiry.noteEntries()
		c.copies.noteEntries()
		c.search.unseen += entries
	}
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	if c.copies.due() {
		if err := c.connect(ctx); err != nil {
			return 0, err
		}
		if err := c.copies.run(ctx, c.ledger); err != nil {
			return 0, err
		}
	}
	if !c.expiry.due() && !c.search.due() {
		if c.copies.due() {
			return 0, nil
		}
		return interval, nil
	}
	c.copies.noteRetired()
	pruner, err := c.prepare(ctx)
	if err != nil {
		return 0, err
	}

	began := time.Now()
	err = c.reader.Try(ctx, func(ctx context.Context, _ *store.Store) error {
		if c.expiry.due() {
			if err := c.expire(ctx, pruner); err != nil {
				return err
			}
		}
		return c.search.run(ctx, pruner, &c.expiry)
	})
	if err != nil {
		return 0, err
	}
	switch {
	case pruner.Unindexed != nil:
		return max(interval, unindexedRest*time.Since(began)), nil
	case c.expiry.behind, c.copies.due():
		return 0, nil
	}
	return interval, nil
}

// expire deletes the rows that have reached the retention, and says why any stay.
func (c *Cleaner) expire(ctx context.Context, pruner *store.Pruner) error {
	matcher, err := c.box.NewMatcher(c.cfg)
	if err != nil {
		return err
	}
	pruner.Match = matcher.Match
	kept, err := c.expiry.run(ctx, pruner)
	if kept.refusal != "" {
		c.warn("expired rows were kept by a lock, a foreign key, a rule or a trigger; they stay listed, and are tried again", "sqlstate", kept.refusal)
	}
	if kept.changed {
		c.warn("expired rows were kept, because they differ from what was published", "fix", "run `cdcrelay verify`, which names them")
	}
	if kept.relayBehind != "" {
		c.warn("expired rows are kept until another relay of the table has published them", "slot", kept.relayBehind)
	}
	return err
}

// prepare connects if need be, and returns a Pruner. It reads the catalog again and again, so a new right or index needs no restart.
func (c *Cleaner) prepare(ctx context.Context) (*store.Pruner, error) {
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	if c.pruner != nil && c.pruner.Conn() == c.ledger.Conn() && time.Now().Before(c.prunerExpires) {
		return c.pruner, nil
	}
	pruner, err := c.ledger.Pruner(ctx, c.box.Head, c.box.Rows())
	if err != nil {
		return nil, err
	}
	if rows := pruner.Unindexed; rows != nil {
		c.warn("the outbox's id column has no index, so cleanup reads the whole table and may fall behind", "fix", c.box.TableWithOID(rows.OID).IndexAdvice(rows.IDColumn))
	}
	if rows := pruner.Undeletable; c.cfg.Retention != nil && rows != nil {
		refusal := problem.New(problem.Setup, "--retention is set, and the relay's role may not delete from %s", rows.Table).
			WithFix("GRANT DELETE ON %s TO %s;", rows.Table, sqltext.Identifier(pruner.Role))
		if !c.box.Head.Several() {
			return nil, refusal
		}
		c.warn("a table's expired rows are kept", "error", refusal.Error())
	}
	c.pruner, c.prunerExpires = pruner, time.Now().Add(time.Duration(len(c.box.Tables))*prunerLife)
	return pruner, nil
}

func (c *Cleaner) connect(ctx context.Context) (err error) {
	c.ledger, err = c.reader.Store(ctx)
	return err
}

func (c *Cleaner) warn(message, key, value string) {
	if c.warnings[message] == nil {
		c.warnings[message] = &rate.Sometimes{Interval: warnInterval}
	}
	c.warnings[message].Do(func() { c.log.Warn(message, key, value) })
}
