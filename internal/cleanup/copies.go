package cleanup

import (
	"context"
	"time"

	"cdcrelay/internal/store"
)

const (
	// traceAge is how long an event's line is kept after the last copy of its row has gone.
	traceAge = 24 * time.Hour
	// longestWait bounds a wait that was measured on the server's clock, which decides, and is kept by this machine's.
	longestWait = time.Hour
)

// schedule says when to look at a table whose rows expire. Its zero value is due.
type schedule struct {
	at time.Time
	// empty is set if the table had nothing that will expire. It is not looked at again until something may have been added.
	empty bool
}

func (s *schedule) due() bool {
	return !s.empty && !time.Now().Before(s.at)
}

// run expires rows for one turn. expire returns how long it is until the next row is due, or nil if there is none.
func (s *schedule) run(expire func() (*time.Duration, error)) error {
	for began := time.Now(); s.due() && time.Since(began) < turn; {
		wait, err := expire()
		if err != nil {
			return err
		}
		if s.empty = wait == nil; !s.empty {
			s.at = time.Now().Add(min(*wait, longestWait))
		}
	}
	return nil
}

// copies expires what the relay keeps beyond the outbox's rows: the archive's blocks, and the lines of deleted rows.
// It never touches the outbox, so nothing that holds up retention holds it up.
type copies struct {
	// archiveAge is the setting, or nil if the archive is off. The head's age then applies to the blocks that are left.
	archiveAge       *time.Duration
	archive, retired schedule
}

func (c *copies) due() bool {
	return c.archive.due() || c.retired.due()
}

func (c *copies) noteEntries() {
	if c.archiveAge != nil {
		c.archive.empty = false
	}
}

// noteRetired is called when lines may have lost the last copy of their rows. They are due no sooner than traceAge from now,
// so there is no need to ask the database.
func (c *copies) noteRetired() {
	if c.retired.empty {
		c.retired = schedule{at: time.Now().Add(longestWait)}
	}
}

func (c *copies) run(ctx context.Context, ledger *store.Store) error {
	err := c.archive.run(func() (_ *time.Duration, err error) {
		age := c.archiveAge
		if age == nil {
			if age, err = ledger.ArchiveAge(ctx); age == nil || err != nil {
				return nil, err
			}
		}
		c.noteRetired()
		return ledger.ExpireArchive(ctx, *age)
	})
	if err != nil {
		return err
	}
	return c.retired.run(func() (*time.Duration, error) { return ledger.ExpireRetired(ctx, traceAge) })
}
