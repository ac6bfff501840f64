//go:build servers

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

const (
	// operatorName is the application name of the operator's commands.
	operatorName = "operator"
	// operatorPatience is long because new faults keep coming while a command is repeated, and each can interrupt it.
	operatorPatience = 3 * patience

	allowMissing = "--allow-missing"
	allowChanged = "--allow-changed"
	skipChanged  = "--skip-changed"
)

// operator runs commands as a person would: first without flags, and then with those that the refusal names.
type operator struct {
	*world
	// log gets each command with its output.
	log *log.Logger
	// brokerLink belongs to the fault that has the command lane.
	brokerLink *stack.Proxy
	// mending is held for each `release` and `recover`, so that they do not get in each other's way.
	mending sync.Mutex
	// discards has the time at which each id was first given to `dlq discard`. It belongs to tendParked.
	discards map[string]time.Time
}

// outcome is what became of a command.
type outcome struct {
	checker.Span
	output string
	// refused is set for exit code 1.
	refused bool
	err     error
}

// command runs cdcrelay with the relays' settings, past their links. A change of the settings kills it.
func (o *operator) command(ctx context.Context, args ...string) outcome {
	flags, current := o.settings.args()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(current, cancel)()
	cmd := o.cdcrelay(ctx, o.database.url()+"&application_name="+operatorName, o.brokerLink, slices.Concat(args, flags)...)

	began := time.Now()
	output, err := cmd.CombinedOutput()
	result := outcome{Span: checker.Span{From: began, To: time.Now()}, output: string(output), refused: cmd.ProcessState.ExitCode() == 1}
	o.journal.Printf("%q ran from %s and exited with code %d", args, result.Span, cmd.ProcessState.ExitCode())
	o.log.Printf("%q ran from %s and exited with code %d\n%s", cmd.Args[1:], result.Span, cmd.ProcessState.ExitCode(), output)
	if err != nil {
		result.err = fmt.Errorf("cdcrelay %q: %w: %.2000s", args, err, output)
	}
	if strings.Contains(result.output, "\ngoroutine ") {
		o.check(result.err) // No fault excuses a panic.
	}
	return result
}

func consentsNamedIn(refusal string) []string {
	return slices.DeleteFunc([]string{allowMissing, allowChanged, skipChanged}, func(flag string) bool { return !strings.Contains(refusal, flag) })
}

// insist runs `release` or `recover`, and adds the flags that its refusals name. It needs the lock mending.
func (o *operator) insist(ctx context.Context, args ...string) error {
	gapFrom, err := o.witness.settledUntil(ctx)
	if err != nil {
		return err
	}
	var demand *checker.Demand
	for {
		result := o.command(ctx, args...)
		if demand != nil {
			demand.Consent = result.Span
			o.witness.record(func() { o.witness.demands = append(o.witness.demands, *demand) })
		}
		named := slices.DeleteFunc(consentsNamedIn(result.output), func(flag string) bool { return slices.Contains(args, flag) })
		if !result.refused || len(named) == 0 {
			return result.err
		}
		if slices.Contains(named, allowMissing) {
			demand = &checker.Demand{Command: args[0], Gap: checker.Span{From: gapFrom, To: result.To}}
		}
		args = append(args, named...)
	}
}

// recover repeats that command until it succeeds.
func (o *operator) recover() error {
	return awaitWithin(o.ctx, operatorPatience, "recover succeeds", func(ctx context.Context) (bool, error) {
		o.mending.Lock()
		defer o.mending.Unlock()
		return true, o.insist(ctx, "recover")
	})
}

// answerRelay deals with a relay that has exited because it may not recover without consent.
func (o *operator) answerRelay(refusal string) error {
	demand := checker.Demand{Command: "run", Gap: checker.Span{To: time.Now()}}
	err := await(o.ctx, "the primary answers", func(ctx context.Context) (_ bool, err error) {
		demand.Gap.From, err = o.witness.settledUntil(ctx)
		return true, err
	})
	if err != nil {
		return err
	}
	if strings.Contains(refusal, allowMissing) {
		o.witness.record(func() { o.witness.demands = append(o.witness.demands, demand) })
	}
	return awaitWithin(o.ctx, operatorPatience, "the gap is recovered", func(ctx context.Context) (bool, error) {
		o.mending.Lock()
		defer o.mending.Unlock()
		if sound, err := o.database.slotIsSound(ctx); sound || err != nil {
			return sound, err
		}
		return true, o.insist(ctx, "recover")
	})
}

// release gives the slot up, and lets nobody recover until meanwhile has returned. It needs the Postgres lane.
func (o *operator) release(meanwhile func()) error {
	o.mending.Lock()
	defer o.mending.Unlock()
	var sound bool
	err := await(o.ctx, "the primary answers", func(ctx context.Context) (_ bool, err error) {
		sound, err = o.database.slotIsSound(ctx)
		return true, err
	})
	if err != nil {
		return err
	}
	defer o.witness.begin(&o.witness.slotLosses)()
	if began := time.Now(); sound {
		o.witness.record(func() { o.witness.releases = append(o.witness.releases, began) })
	}
	err = await(o.ctx, "release succeeds", func(ctx context.Context) (bool, error) { return true, o.insist(ctx, "release") })
	meanwhile()
	return err
}

// verify runs that command once, and gives a pass to the checker.
func (o *operator) verify(ctx context.Context, args ...string) outcome {
	result := o.command(ctx, append([]string{"verify"}, args...)...)
	if result.err == nil {
		pass := checker.Pass{Span: result.Span}
		pass.Ends, _ = o.broker.ends(ctx)
		o.witness.record(func() { o.witness.passes = append(o.witness.passes, pass) })
	}
	return result
}

// awaitVerified repeats `verify` until it passes. Rows in doubt were all published before, so it skips them.
// It does not answer any other failure with `recover`, because the running relay has to mend those by itself.
func (o *operator) awaitVerified(ctx context.Context) error {
	o.writers.careful.Add(1)
	defer o.writers.careful.Add(-1)
	return awaitWithin(ctx, operatorPatience, "verify passes", func(ctx context.Context) (bool, error) {
		result := o.verify(ctx)
		if result.refused && strings.Contains(result.output, skipChanged) {
			o.mending.Lock()
			defer o.mending.Unlock()
			return false, cmp.Or(o.insist(ctx, "recover", skipChanged), result.err)
		}
		if result.err != nil {
			sleep(ctx, 500*time.Millisecond) // Each run costs a process and a read of the outbox.
		}
		return true, result.err
	})
}

// verifyAtEnd reports whether `verify` passes once nothing is in its way.
func (o *operator) verifyAtEnd() bool {
	ctx, cancel := context.WithTimeout(o.ctx, 30*time.Second)
	defer cancel()
	return o.awaitVerified(ctx) == nil
}

// tendParked deals with parked events as a person would, slowly enough for others to be held behind them.
func (o *operator) tendParked(ctx context.Context) {
	for sleep(ctx, time.Second) {
		attempt, cancel := context.WithTimeout(ctx, 15*time.Second)
		// Faults make this fail. If it never works, events stay parked, and that fails the run.
		if err := cmp.Or(o.discardUnsendable(attempt), o.retryOversized(attempt)); err != nil {
			o.journal.Printf("the operator will try again: %.200q", err)
		}
		cancel()
	}
}

func (o *operator) discardUnsendable(ctx context.Context) error {
	ids, err := o.parkedFor(ctx, "bad_headers")
	if err != nil || len(ids) == 0 {
		return err
	}
	for _, id := range ids {
		if o.discards[id].IsZero() {
			o.discards[id] = time.Now()
		}
	}
	return o.command(ctx, append([]string{"dlq", "discard", "--yes", "--wait", "0s"}, ids...)...).err
}

func (o *operator) retryOversized(ctx context.Context) error {
	ids, err := o.parkedFor(ctx, "too_large")
	if err != nil || len(ids) == 0 {
		return err
	}
	if err := o.raiseSizeLimit(ctx); err != nil {
		return err
	}
	return o.command(ctx, append([]string{"dlq", "retry", "--wait", "0s"}, ids...)...).err
}

func (o *operator) parkedFor(ctx context.Context, cause string) ([]string, error) {
	rows, _ := o.database.pool.Query(ctx, `SELECT event_id FROM cdcrelay.dead_letters
		WHERE cause = $1 AND request IS NULL AND parked_at < now() - interval '1 s'`, cause)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
