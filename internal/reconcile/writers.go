package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/replication"
)

// This file deals with the transactions that are open on a table while it joins.

const (
	writersInterval = 250 * time.Millisecond
	// writersWait is how long a pass waits for them before it goes on without their tables. It is short, because each new
	// table restarts the pass.
	writersWait = 500 * time.Millisecond
	// writersPatience is how long one may last before an operator is told.
	writersPatience = 5 * time.Second
)

// Holds say which open transaction keeps each table from joining, by the number of the table's record.
type Holds map[int64]*problem.Error

// Holds are those that have lasted for some seconds.
func (r *Reconciler) Holds() Holds {
	if holds := r.Memory.holds.Load(); holds != nil {
		return *holds
	}
	return nil
}

// first stands for them all. There must be one.
func (h Holds) first() *problem.Error {
	return h[slices.Min(slices.Collect(maps.Keys(h)))]
}

// sighting is the writers that a table had when it was first seen in the publication.
type sighting struct {
	table   uint32
	writers []replication.Writer
	at      time.Time
}

// setAsideHeld leaves to a later pass each table that still has a writer from before it joined, so that it holds no other
// table up. What that writer wrote then is not in the stream, and a snapshot has it only once it has committed.
func (p *pass) setAsideHeld(ctx context.Context) error {
	if err := p.sightWriters(ctx); err != nil {
		return err
	}
	var early []replication.Writer
	sightedAt := map[uint32]time.Time{}
	for _, seen := range p.Memory.sightings {
		early, sightedAt[seen.table] = append(early, seen.writers...), seen.at
	}
	open, err := p.awaitWriters(ctx, early, writersWait)
	if err != nil {
		return err
	}
	held := p.holdsOf(open)
	p.longHeld = p.holdsOf(slices.DeleteFunc(open, func(writer replication.Writer) bool { return time.Since(sightedAt[writer.Table]) < writersPatience }))
	p.Memory.holds.Store(&p.longHeld)
	p.tablesLeftOut = len(held) > 0
	p.box.SetAside(held)
	p.scope.Changes = p.box.Changes()
	return nil
}

// sightWriters keeps a sighting for each table that joins and has had no new stream yet. Later passes go by the first
// one, so that a table which always has some writer can still join.
func (p *pass) sightWriters(ctx context.Context) error {
	joins := p.lateJoins()
	maps.DeleteFunc(joins, func(mark string, _ uint32) bool { return slices.Contains(p.Memory.restartedFor, mark) })
	open, err := replication.OpenWriters(ctx, p.ledger.Conn(), slices.Collect(maps.Values(joins)))
	if err != nil {
		return err
	}
	sightings := map[string]sighting{}
	for mark, table := range joins {
		seen, known := p.Memory.sightings[mark]
		if !known {
			seen = sighting{table, slices.DeleteFunc(slices.Clone(open), func(writer replication.Writer) bool { return writer.Table != table }), time.Now()}
		}
		sightings[mark] = seen
	}
	p.Memory.sightings = sightings
	return nil
}

// awaitPresentWriters returns once the transactions that are writing to these tables now have ended.
func (p *pass) awaitPresentWriters(ctx context.Context, tables []uint32) error {
	defer p.Memory.holds.Store(&p.longHeld)
	open, err := replication.OpenWriters(ctx, p.ledger.Conn(), tables)
	for err == nil && len(open) > 0 {
		open, err = p.awaitWriters(ctx, open, writersPatience)
		holds := p.holdsOf(open)
		maps.Copy(holds, p.longHeld)
		p.Memory.holds.Store(&holds)
	}
	return err
}

// awaitWriters returns those of the writers that have not ended within the limit.
func (p *pass) awaitWriters(ctx context.Context, writers []replication.Writer, limit time.Duration) (open []replication.Writer, err error) {
	deadline, tables := time.Now().Add(limit), make([]uint32, len(writers))
	for i, writer := range writers {
		tables[i] = writer.Table
	}
	err = poll.Until(ctx, writersInterval, func() (bool, error) {
		now, err := replication.OpenWriters(ctx, p.ledger.Conn(), tables)
		open = slices.DeleteFunc(now, func(writer replication.Writer) bool { return !slices.ContainsFunc(writers, writer.IsSameTransaction) })
		return len(open) == 0 || time.Now().After(deadline), err
	})
	return open, err
}

func (p *pass) holdsOf(writers []replication.Writer) Holds {
	holds := Holds{}
	for _, table := range p.box.Tables {
		family := table.FamilyOIDs()
		at := slices.IndexFunc(writers, func(writer replication.Writer) bool { return slices.Contains(family, writer.Table) })
		if at < 0 {
			continue
		}
		who, fix := fmt.Sprint("the open transaction of Postgres process ", writers[at].PID), "have the service commit it or roll it back"
		if writers[at].PID == 0 {
			who, fix = "a prepared transaction", "find it in pg_prepared_xacts, and have its transaction manager commit it or roll it back"
		}
		holds[table.Record.Number] = problem.New(problem.Setup, "the table %s cannot finish joining, and its earlier rows may wait, because %s has written to it", table.Name, who).
			WithFix("%s", fix)
	}
	return holds
}
