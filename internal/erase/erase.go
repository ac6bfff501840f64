// Package erase removes one key's data from the outbox, and from every copy that the relays of that table keep in Postgres.
//
// It searches twice. The first search reads everything, beside the running relays. Then erase takes each relay's lock, so that
// none has events in memory and nothing moves. The second search reads only what the first one found and what is newer, and
// the slots. One transaction then removes the copies, leaves the marks and deletes the rows, so a kill at any moment leaves
// either all of that or none of it.
package erase

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

// While the key's rows are locked, erase tries this often, and lets the relays run in between.
const (
	lockedTries = 3
	lockedPause = 2 * time.Second
)

// Options are the flags of `erase`, and its ways of reaching the operator.
type Options struct {
	// Key is the key column's value, in any spelling that its type reads.
	Key string
	// OnlyTable, unless it is nil, chooses among the tables of a relay of several.
	OnlyTable *sqltext.TableSet
	DryRun    bool
	// Confirm is shown what the first search has found. If it returns an error, nothing is erased.
	Confirm func(Result) error
	// Report is given the result. Until it has returned nil, the marks keep the key's hash, so that a run which is
	// killed after its commit can be repeated, and still lists the records in Kafka.
	Report func(Result) error
}

// eraser is one call of Run.
type eraser struct {
	Options
	cfg config.Config
	// ledger's connection never locks the outbox. All other work is done through reader, which gives way to migrations.
	ledger *store.Store
	reader *database.OutboxReader
}

// Run erases a key, or with DryRun only reports what that would do.
func Run(ctx context.Context, cfg config.Config, log *slog.Logger, options Options) error {
	switch key := options.Key; {
	case key == "":
		return problem.New(problem.Usage, "--key is empty").WithFix("give the value of the key column, such as --key 42")
	case !utf8.ValidString(key) || strings.ContainsRune(key, 0):
		return problem.New(problem.Usage, "the key is not text").WithFix(`write the bytes of a bytea key in hex, such as \x00ff`)
	}
	return database.WithStore(ctx, cfg, func(ledger *store.Store) error {
		e := &eraser{Options: options, cfg: cfg, ledger: ledger, reader: &database.OutboxReader{Config: cfg, Ledger: ledger, Log: log}}
		defer e.reader.Close()
		return e.run(ctx)
	})
}

func (e *eraser) run(ctx context.Context) error {
	var first []*search
	err := e.reader.Read(ctx, func(ctx context.Context, reader *store.Store) (err error) {
		first, err = e.searchAll(ctx, reader)
		return err
	})
	if err != nil {
		return err
	}
	if e.DryRun {
		return e.Report(resultOf(first, true))
	}
	if err := e.Confirm(resultOf(first, true)); err != nil {
		return err
	}
	second, err := e.eraseOnceUnlocked(ctx, first)
	if err != nil {
		return err
	}
	if err := e.Report(resultOf(second, false)); err != nil {
		return err
	}
	for _, s := range second {
		if err := store.New(e.ledger.Conn(), s.slot).ForgetKey(ctx, event.HashKey([]byte(s.key.text))); err != nil {
			return err
		}
	}
	return nil
}

// searchAll is the first search. A dry run also reads the slots that no relay is using.
func (e *eraser) searchAll(ctx context.Context, reader *store.Store) ([]*search, error) {
	slots, err := sharingSlots(ctx, reader, e.cfg)
	if err != nil {
		return nil, err
	}
	relays, err := e.openRelays(ctx, storesOf(reader, slots))
	if err != nil {
		return nil, err
	}
	searches := make([]*search, len(relays))
	for i, r := range relays {
		searches[i] = newSearch(r)
		var slot slotReader
		if e.DryRun {
			slot = readIdleSlot
		}
		if err := searches[i].run(ctx, nil, slot); err != nil {
			return nil, err
		}
	}
	return searches, nil
}

func storesOf(reader *store.Store, slots []string) map[string]*store.Store {
	stores := map[string]*store.Store{}
	for _, slot := range slots {
		stores[slot] = store.New(reader.Conn(), slot)
	}
	return stores
}

// eraseOnceUnlocked erases, and tries again if a service has locked one of the key's rows.
func (e *eraser) eraseOnceUnlocked(ctx context.Context, first []*search) (second []*search, err error) {
	for try := 1; ; try++ {
		err = e.reader.Read(ctx, func(ctx context.Context, reader *store.Store) (err error) {
			second, err = e.erase(ctx, reader, first)
			return err
		})
		e.reader.Close() // This lets go of the relays' locks.
		if !errors.Is(err, store.ErrRowsLocked) {
			return second, err
		}
		if try == lockedTries {
			return nil, problem.New(problem.Setup, "nothing was erased, because %v", err).WithFix("run this again once its transaction has ended")
		}
		if err := poll.Sleep(ctx, lockedPause); err != nil {
			return nil, err
		}
	}
}

// erase takes the relays' locks, searches again and writes. The locks and the transaction share one connection, so no relay
// can read its head before the transaction has ended, even if this process is killed during the commit.
func (e *eraser) erase(ctx context.Context, reader *store.Store, first []*search) ([]*search, error) {
	slots, err := sharingSlots(ctx, reader, e.cfg)
	if err != nil {
		return nil, err
	}
	stores := storesOf(reader, slots)
	// The slots are sorted, so two erasures cannot each hold a lock that the other waits for.
	for _, slot := range slots {
		if err := stores[slot].ForceLock(ctx); err != nil {
			return nil, err
		}
		// The claim's commit also flushes the WAL, so the slot has the event of every row that the first search saw.
		if err := stores[slot].Claim(ctx); err != nil {
			return nil, err
		}
		head, err := stores[slot].Head(ctx)
		if head != nil {
			_, err = stores[slot].SyncTables(ctx, head)
		}
		if err != nil {
			return nil, err
		}
	}
	relays, err := e.openRelays(ctx, stores)
	if err != nil {
		return nil, err
	}
	second := make([]*search, len(relays))
	for i, r := range relays {
		var earlier *search
		if at := slices.IndexFunc(first, func(s *search) bool { return s.searchedAlike(r) }); at >= 0 {
			earlier = first[at]
		}
		second[i] = newSearch(r)
		if err := second[i].run(ctx, earlier, readSlot); err != nil {
			return nil, err
		}
	}
	return second, reader.Erasing(ctx, func() error { return write(ctx, second) })
}

// write deletes the rows last, so that it holds their locks for as short a time as it can. Postgres also counts deletes
// that are rolled back, and those can make a later recovery ask for consent.
func write(ctx context.Context, searches []*search) error {
	for _, s := range searches {
		if err := s.ledger.Erase(ctx, s.head, &s.erasure); err != nil {
			return err
		}
	}
	for _, s := range searches {
		for i, table := range s.tables {
			if len(s.rows[i]) == 0 {
				continue
			}
			if err := table.Delete(ctx, s.rows[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
