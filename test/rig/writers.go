//go:build servers

package rig

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// SteadyWriter commits small transactions, one after another, until it is stopped. It shrugs off a database that is down.
type SteadyWriter struct {
	// commits counts those that Postgres has confirmed.
	commits atomic.Int64
	// Stop returns once the last transaction has ended.
	Stop func()
}

// StartSteadyWriter starts writing events of one aggregate type, to that many keys in turn.
func (r *Rig) StartSteadyWriter(aggregateType string, keys int) *SteadyWriter {
	ctx, cancel := context.WithCancel(r.T.Context())
	var running sync.WaitGroup
	writer := &SteadyWriter{Stop: func() { cancel(); running.Wait() }}
	r.T.Cleanup(writer.Stop)
	db := r.DB
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n += 5 {
			// Not ctx: a cancelled insert could still commit after the test has read the table.
			_, err := db.Exec(r.T.Context(), `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT $1, 'key-' || n % $2::int, 'Tested', to_jsonb(n) FROM generate_series($3::int, $3::int + 4) n`, aggregateType, keys, n)
			if err == nil {
				writer.commits.Add(1)
			}
			time.Sleep(25 * time.Millisecond)
		}
	})
	return writer
}

// WaitFlowing waits until the slot has passed an event that the writer commits from now on.
func (w *SteadyWriter) WaitFlowing(r *Rig) {
	r.T.Helper()
	before := w.commits.Load()
	Eventually(r.T, "the writer commits", func() bool { return w.commits.Load() > before+1 })
	r.WaitConfirmed(r.CurrentLSN())
}

// KeepServicesWriting has two services write, each to keys of its own, until the returned function is called.
func (r *Rig) KeepServicesWriting() (stop func()) {
	ctx, cancel := context.WithCancel(r.T.Context())
	var writers sync.WaitGroup
	for writer := range 2 {
		writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				// Not ctx: a cancelled insert could commit after the writers were thought to have stopped.
				if _, err := r.DB.Exec(context.Background(), InsertSQL, "order", fmt.Sprintf("writer-%d-%d", writer, n%3), "{}"); err != nil {
					r.T.Errorf("a service's insert failed: %v", err)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	r.T.Cleanup(stop)
	return stop
}
