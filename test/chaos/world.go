//go:build servers

// Package chaos runs writers and two relays against Postgres with a standby and three Kafka or RabbitMQ nodes, breaks and
// maintains them in an order that a seed decides, and gives what is left to package checker.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

// patience bounds a wait. It is above the 60 s in which a frozen relay must be replaced.
const patience = 90 * time.Second

const exactlyOnce = "exactly-once"

// options describe one run.
type options struct {
	seed uint64
	plan []fault
	// delivery is the relay's --delivery, or "" for its default.
	delivery string
	// buildFlags let a run use a mutant.
	buildFlags []string
	brokers    int
	// rabbitMQ takes Kafka's place.
	rabbitMQ bool
	// severalTables gives the relay tenants.
	severalTables bool
}

// world is everything that takes part in a run.
type world struct {
	options
	// ctx ends with the first finding that does not need the checker, such as a relay that exits by itself.
	ctx   context.Context
	abort context.CancelCauseFunc
	// logs is a folder that a failed test leaves behind. journal is the file in it that tells what was done when.
	logs    string
	journal *log.Logger

	binary   string
	database *database
	// broker is topics or queues, and the other of the two is nil.
	broker   broker
	topics   *topics
	queues   *queues
	relays   [2]*relay
	writers  *writers
	witness  *witness
	operator *operator
	settings *settings
	table    *table
	// tenants is nil for a relay of one table.
	tenants *tenants
	// sizeLimit only rises. A payload of this size is too large until the next step.
	sizeLimit atomic.Int64
	// chores are the work that faults leave running when they return.
	chores sync.WaitGroup
	// archivedSince is when the archive was switched on, or zero while it is off. It belongs to the command lane.
	archivedSince time.Time
	// resuming counts the faults that are in awaitResumed.
	resuming atomic.Int64
}

// run ends the test if the run cannot be finished.
func run(t *testing.T, o options) checker.Verdict {
	w := newWorld(t, o)
	w.startServers(t)
	w.startRelays(t)

	stopWitness := w.background(w.witness.watch)
	defer stopWitness()
	stopInsertWatch := w.background(w.witness.watchInserts)
	defer stopInsertWatch()
	stopOperator := w.background(w.operator.tendParked)
	defer stopOperator()
	stopWriters := w.background(w.writers.write)
	defer stopWriters()

	began := time.Now()
	tally := w.inflictPlan()
	fmt.Printf("seed %d, Postgres %d, %s\n%s", o.seed, w.database.major, time.Since(began).Round(time.Second), tally)
	stopWriters()
	stopInsertWatch()
	w.journal.Print("waiting for the relay to catch up")
	w.check(w.awaitCaughtUp())
	w.check(w.awaitQuery("no event is parked", "SELECT count(*) = 0 FROM cdcrelay.dead_letters"))
	verified := w.operator.verifyAtEnd()
	stopOperator()
	stopWitness()
	for _, r := range w.relays {
		w.check(r.stop(w.ctx))
	}
	must(t, context.Cause(w.ctx))

	history, err := w.history()
	must(t, err)
	history.VerifiedAtEnd = verified
	verdict := checker.Check(history)
	fmt.Print(verdict)
	if len(verdict.Breaches) > 0 {
		must(t, describe(w.logFile(t, "history"), history, verdict))
	}
	return verdict
}

func newWorld(t *testing.T, o options) *world {
	w := &world{options: o, binary: filepath.Join(t.TempDir(), "cdcrelay")}
	w.ctx, w.abort = context.WithCancelCause(t.Context())
	var err error
	w.logs, err = os.MkdirTemp("", "cdcrelay-chaos-")
	must(t, err)
	fmt.Printf("seed %d, %d faults; the logs are in %s, and stay if the test fails\n", o.seed, len(o.plan), w.logs)
	t.Cleanup(func() {
		if !t.Failed() {
			must(t, os.RemoveAll(w.logs))
		}
	})
	w.journal = log.New(w.logFile(t, "journal"), "", log.Ltime|log.Lmicroseconds)
	return w
}

func (w *world) logFile(t *testing.T, name string) *os.File {
	file, err := os.Create(filepath.Join(w.logs, name+".log"))
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func (w *world) startServers(t *testing.T) {
	var buildErr, databaseErr, brokerErr error
	var starting sync.WaitGroup
	postgresLog := w.logFile(t, "postgres")
	starting.Go(func() { buildErr = stack.BuildRelay(w.binary, w.buildFlags...) })
	starting.Go(func() {
		if w.database, databaseErr = startDatabase(postgresLog); databaseErr == nil {
			t.Cleanup(w.database.close)
		}
	})
	starting.Go(func() {
		if w.rabbitMQ {
			brokerErr = w.startRabbitMQ(t)
		} else {
			brokerErr = w.startKafka(t)
		}
	})
	starting.Wait()
	must(t, errors.Join(buildErr, databaseErr, brokerErr))

	w.sizeLimit.Store(firstSizeLimit)
	w.writers, w.table, w.settings = &writers{world: w}, newTable(), newSettings()
	w.operator = &operator{world: w, log: log.New(w.logFile(t, "commands"), "", log.Ltime|log.Lmicroseconds), discards: map[string]time.Time{}}
	var err error
	w.operator.brokerLink, err = w.broker.newLink(w.ctx)
	must(t, err)
	w.witness = &witness{world: w, ends: map[checker.Partition]int64{}}
}

func (w *world) startRelays(t *testing.T) {
	must(t, w.database.primary.Exec("postgres", outboxSQL+writersSQL))
	must(t, w.operator.command(w.ctx, "init").err)
	if w.severalTables {
		must(t, w.startTenants())
	}
	must(t, w.database.primary.Exec("postgres", entriesSQL+fullDiskSQL))
	for i, name := range []string{"relay-a", "relay-b"} {
		brokerLink, err := w.broker.newLink(w.ctx)
		must(t, err)
		databaseLink, err := stack.StartProxy(w.database.addrs...)
		must(t, err)
		t.Cleanup(databaseLink.Close)
		r := &relay{world: w, name: name, log: w.logFile(t, name), brokerLink: brokerLink, databaseLink: databaseLink}
		must(t, r.start())
		t.Cleanup(r.kill)
		w.relays[i] = r
	}
}

// background runs work until stop is called, which waits for it and can be called again.
func (w *world) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// check ends the run if err is not nil.
func (w *world) check(err error) {
	if err != nil && w.ctx.Err() == nil {
		w.journal.Print("FAILED: ", err)
		w.abort(err)
	}
}

// await repeats a probe until it holds. The probe's errors are taken for the passing effects of a fault.
func await(ctx context.Context, what string, probe func(context.Context) (bool, error)) error {
	return awaitWithin(ctx, patience, what, probe)
}

func awaitWithin(ctx context.Context, limit time.Duration, what string, probe func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var lastErr error
	for {
		holds, err := probe(ctx)
		if holds && err == nil {
			return nil
		}
		// The probe that the deadline cut short says less than the one before it.
		if ctx.Err() == nil || lastErr == nil {
			lastErr = err
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return errors.Join(fmt.Errorf("gave up waiting until %s", what), lastErr)
		}
	}
}

// sleep reports whether ctx is still alive.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
