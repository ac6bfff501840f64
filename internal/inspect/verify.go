// Package inspect answers questions about a relay, and changes nothing that it delivers.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/store"
)

const (
	// namedIDs is the most ids of one kind that a verdict lists.
	namedIDs = 1000
	// followedIDs is how many rows are followed by id. The rest are told from later rows by their transaction's age.
	followedIDs = 20_000
)

// Verdict is the result of comparing the outbox with the ledger.
type Verdict struct {
	OK bool `json:"ok"`
	store.Totals
	// Missed rows will not be published without a recovery.
	Missed store.Listed `json:"missed"`
	// InDoubt rows may or may not have been published, and wait for an operator's decision.
	InDoubt store.Listed `json:"in_doubt"`
	// Pending rows are not listed yet, and the slot is sound.
	Pending int64 `json:"pending"`
	// Spooled events wait in Postgres, and are not published yet.
	Spooled int64 `json:"spooled"`
	// Unproven is why it could not be shown that every event from before the command has been published.
	Unproven string `json:"unproven,omitempty"`
	// Gap is why the slot cannot be trusted.
	Gap string `json:"gap,omitempty"`
	// TableProblems says which tables of a relay of several could not be compared, or have lost rows.
	TableProblems []TableProblem `json:"table_problems,omitempty"`
}

// Problem is why the verdict is not OK, or nil.
func (v Verdict) Problem() error {
	var causes, fixes []string
	if v.Gap != "" {
		causes = append(causes, v.Gap)
	}
	if v.Missed.Count > 0 {
		causes = append(causes, fmt.Sprintf("%d outbox rows were not published, and are not on their way", v.Missed.Count))
	}
	if len(causes) > 0 {
		fixes = append(fixes, "run `cdcrelay recover`")
	}
	if found := firstTableProblem(v.TableProblems); found != nil {
		causes, fixes = append(causes, found.Cause), append(fixes, found.Fix)
	}
	if v.InDoubt.Count > 0 {
		doubt := reconcile.DoubtProblem(v.InDoubt.Count)
		causes, fixes = append(causes, doubt.Cause), append(fixes, doubt.Fix)
	}
	if v.Unproven != "" {
		causes = append(causes, "it is not proven that every event has been published: "+v.Unproven)
		fixes = append(fixes, "see `cdcrelay status`, and run this again once the relay has caught up")
	}
	// Beside a relay that has passed the present, the spool can hold only later events.
	if v.Spooled > 0 && (v.Unproven != "" || v.Gap != "") {
		causes = append(causes, display.Count(v.Spooled, "event waits", "events wait")+" in the spool")
	}
	if v.Parked.Count > 0 {
		causes, fixes = append(causes, display.Count(v.Parked.Count, "event is", "events are")+" parked"), append(fixes, "see `cdcrelay dlq list`")
	}
	if len(causes) == 0 {
		return nil
	}
	return problem.New(problem.Setup, "%s", strings.Join(causes, "; ")).WithFix("%s", strings.Join(fixes, "; "))
}

// VerifyOptions are the flags of `verify`.
type VerifyOptions struct {
	// Wait is how long a running relay gets to settle the rows that are on their way.
	Wait time.Duration
	// Step, if set, is told what is being done.
	Step func(doing string)
}

type verifier struct {
	VerifyOptions
	cfg    config.Config
	ledger *store.Store
}

// comparison is a verdict, and the rows that it could not judge yet.
type comparison struct {
	Verdict
	box *preflight.Outbox
	// pending stands for the unlisted rows. changed are the ids of listed rows that differ from their lines.
	// Either may be explained by an event that is still on its way.
	pending      store.Horizon
	changed      map[string]bool
	changedCount int64
}

// Verify proves that every event that had committed when it began is published, or says what keeps it from that.
//
// The table alone cannot prove it, because the slot may hold events whose rows are gone. So the relay must first pass
// the present moment. A row that is unlisted after that is either newer, or was missed. To tell which, the relay must
// pass the comparison too, and then the same rows are compared again.
func Verify(ctx context.Context, cfg config.Config, options VerifyOptions) (verdict Verdict, err error) {
	err = database.WithStore(ctx, cfg, func(ledger *store.Store) (err error) {
		verdict, err = verifier{options, cfg, ledger}.run(ctx)
		return err
	})
	return verdict, err
}

func (v verifier) run(ctx context.Context) (Verdict, error) {
	unproven, err := v.awaitRelay(ctx)
	if err != nil {
		return Verdict{}, err
	}
	found, err := v.compare(ctx, nil)
	if err == nil && unproven == "" && found.Gap == "" && found.Pending+found.changedCount > 0 {
		if unproven, err = v.awaitRelay(ctx); err == nil && unproven == "" {
			found, err = v.compare(ctx, &found)
		}
	}
	if found.Gap == "" {
		found.Unproven = unproven
	}
	if found.box != nil {
		found.Spooled, found.TableProblems = found.box.Head.Progress.Spool.Events, tableProblemsOf(found.box.TableProblems())
	}
	found.OK = err == nil && found.Problem() == nil
	return found.Verdict, err
}

// open returns the outbox, and why its slot cannot be trusted, if it cannot.
func (v verifier) open(ctx context.Context) (box *preflight.Outbox, gap string, err error) {
	if box, err = preflight.Open(ctx, v.ledger, v.cfg); err != nil {
		return nil, "", err
	}
	err = v.checkSound(ctx, box)
	if found, ok := errors.AsType[*problem.Error](err); ok && found.Kind == problem.Gap {
		return box, found.Cause, nil
	}
	return box, "", err
}

// compare compares the outbox with the ledger. An unlisted row counts as missed if there is a gap, or if an earlier
// comparison had it too and the stream has passed that one since.
func (v verifier) compare(ctx context.Context, passed *comparison) (c comparison, err error) {
	v.step("comparing the outbox with the ledger")
	err = database.ReadOutbox(ctx, v.cfg, v.ledger, preflight.UntilCurrent(func(ctx context.Context, reader *store.Store) (err error) {
		v.ledger = reader
		c, err = v.compareOnce(ctx, passed)
		return err
	}))
	return c, err
}

// compareOnce is one try, which a migration can cut short.
func (v verifier) compareOnce(ctx context.Context, passed *comparison) (c comparison, err error) {
	if c.box, c.Gap, err = v.open(ctx); err != nil {
		return c, err
	}
	snapshot, err := c.box.OpenSnapshot(ctx, v.ledger)
	if err != nil {
		return c, err
	}
	defer snapshot.Discard(ctx)
	if c.pending, _, err = snapshot.Bounds(ctx); err != nil {
		return c, err
	}
	if c.Totals, err = snapshot.Totals(ctx, namedIDs); err != nil {
		return c, err
	}
	if passed == nil {
		passed = &comparison{}
	}
	c.Missed.IDs = []string{}
	err = snapshot.EachUnlistedID(ctx, passed.pending, func(id string, isPassed bool) {
		if isPassed || c.Gap != "" {
			c.Missed.Add(id, namedIDs)
		} else if c.Pending++; c.Pending <= followedIDs {
			c.pending.IDs = append(c.pending.IDs, id)
		}
	})
	if err != nil {
		return c, err
	}
	return c, v.findDoubts(ctx, snapshot, &c, passed)
}

// findDoubts adds the rows that differ from their lines to the doubts on record.
func (v verifier) findDoubts(ctx context.Context, snapshot *store.Snapshot, c, passed *comparison) (err error) {
	if c.InDoubt, err = snapshot.Doubts(ctx, namedIDs); err != nil {
		return err
	}
	matcher, err := c.box.NewMatcher(v.cfg)
	if err != nil {
		return err
	}
	c.changed = map[string]bool{}
	return snapshot.FindChanged(ctx, store.ListedFilter{}, func(row store.ListedRow) (bool, error) {
		match, err := matcher.Match(row.Row, row.Lines...)
		return match == event.Changed, err
	}, func(ids []string) error {
		for _, id := range ids {
			if c.Gap != "" || passed.changed[id] || passed.changedCount > followedIDs {
				c.InDoubt.Add(id, namedIDs)
			} else if c.changedCount++; c.changedCount <= followedIDs {
				c.changed[id] = true
			}
		}
		return nil
	})
}

func (v verifier) checkSound(ctx context.Context, box *preflight.Outbox) error {
	// A gap on record is reported even to a role that may not open a replication connection.
	if err := box.CheckState(); err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, v.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	return box.Check(ctx, v.ledger.Conn(), server).Err()
}

var (
	errNoRelay = errors.New("no relay is running")
	errTooLate = errors.New("the wait is over")
)

// awaitRelay returns "" once every event that has committed so far is settled, or else why that is not certain.
func (v verifier) awaitRelay(ctx context.Context) (unproven string, err error) {
	v.step("waiting for the relay")
	box, gap, err := v.open(ctx)
	if err != nil || gap != "" {
		return gap, err
	}
	deadline := time.Now().Add(v.Wait)
	keepWaiting := func() error {
		if holder, err := v.ledger.LockHolder(ctx); err != nil || holder == 0 {
			return cmp.Or(err, errNoRelay)
		}
		if time.Now().After(deadline) {
			return errTooLate
		}
		return nil
	}
	for err = errNoRelay; errors.Is(err, errNoRelay); {
		if unproven, looked, err := v.lookInSlot(ctx); looked || err != nil {
			return unproven, err
		}
		if err = v.ledger.AwaitSettled(ctx, keepWaiting); err != nil {
			continue
		}
		// The wait starts afresh for a reconciliation, which takes the stream several more turns.
		deadline = time.Now().Add(v.Wait)
		err = poll.Until(ctx, pollInterval, func() (done bool, err error) {
			if box, err = preflight.Open(ctx, v.ledger, v.cfg); err != nil || !box.Changes().Due() && !box.Unsynced {
				return true, err
			}
			return false, keepWaiting()
		})
	}
	switch {
	case errors.Is(err, errTooLate):
		return fmt.Sprintf("the relay did not get to the present within %s (--wait): unless it is reconciling, `cdcrelay status` says what it waits for", v.Wait), nil
	case err != nil:
		return "", err
	}
	return unfinishedDetach(box.Changes()), nil
}

// lookInSlot stands in for the relay if none is running, and reports whether it did. It holds the relay's lock
// meanwhile, so that an instance which starts just then stands by, and does not find the slot in use.
func (v verifier) lookInSlot(ctx context.Context) (unproven string, looked bool, err error) {
	if holder, err := v.ledger.LockHolder(ctx); holder != 0 || err != nil {
		return "", false, err
	}
	conn, err := database.Connect(ctx, v.cfg)
	if err != nil {
		return "", false, err
	}
	defer database.Close(conn)
	lock := v.ledger.On(conn)
	if locked, err := lock.TryLock(ctx); !locked {
		return "", false, err
	}
	err = lock.KeepLock(ctx, func(ctx context.Context) (err error) {
		unproven, err = v.whatWaits(ctx)
		return err
	})
	return unproven, true, err
}

// whatWaits says what a relay would have to publish if it started now, or "" for nothing.
func (v verifier) whatWaits(ctx context.Context) (string, error) {
	box, err := preflight.Open(ctx, v.ledger, v.cfg)
	if err != nil {
		return "", err
	}
	changes := box.Changes()
	if detached, err := v.ledger.Existing(ctx, changes.DepartedOIDs()); err != nil || len(detached) > 0 {
		return "no relay is running, and a detached partition has not been compared with the ledger", err
	}
	if unsent, err := repair.HoldsUnsent(ctx, v.cfg, v.ledger, box.Head, box.AllTables()); err != nil || unsent {
		return "no relay is running, and the slot or the spool holds events that have not been sent", err
	}
	return unfinishedDetach(changes), nil
}

func unfinishedDetach(changes preflight.Changes) string {
	if len(changes.Detaching) == 0 {
		return ""
	}
	return fmt.Sprintf("the partition %s is still being detached, and its rows are compared once that has finished", changes.Detaching[0].Name)
}

func (v verifier) step(doing string) {
	if v.Step != nil {
		v.Step(doing)
	}
}
