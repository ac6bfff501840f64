package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/replication"
)

const (
	writersInterval = 250 * time.Millisecond
	// writersPatience is how long a transaction may hold a table up before an operator is told. An ordinary one ends sooner.
	writersPatience = 5 * time.Second
)

// HeldTables says which open transaction each joining table has long been waiting for, by the number of the table's record.
func (r *Reconciler) HeldTables() map[int64]*problem.Error {
	if held := r.held.Load(); held != nil {
		return *held
	}
	return nil
}

// awaitWriters waits for the transactions that are writing to these tables now. What they wrote before a table was added to
// the publication is not in the stream, and a snapshot has it only once they have committed.
func (p *pass) awaitWriters(ctx context.Context, tables []uint32) error {
	early, err := replication.OpenWriters(ctx, p.ledger.Conn(), tables)
	if err != nil || len(early) == 0 {
		return err
	}
	p.Log.Info("a table has joined; its rows wait until the transactions that are writing to it have ended")
	defer p.held.Store(nil)
	began := time.Now()
	return poll.Until(ctx, writersInterval, func() (bool, error) {
		open, err := replication.OpenWriters(ctx, p.ledger.Conn(), tables)
		open = slices.DeleteFunc(open, func(writer replication.Writer) bool { return !slices.ContainsFunc(early, writer.IsSameTransaction) })
		if time.Since(began) > writersPatience {
			p.noteHeld(open)
		}
		return len(open) == 0, err
	})
}

func (p *pass) noteHeld(writers []replication.Writer) {
	held := map[int64]*problem.Error{}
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
		held[table.Record.Number] = problem.New(problem.Setup, "the table %s cannot finish joining, and its events may wait, because %s has written to it", table.Name, who).
			WithFix("%s; the relay then goes on by itself", fix)
	}
	p.held.Store(&held)
}
