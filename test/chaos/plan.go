//go:build servers

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"cdcrelay/test/chaos/checker"
)

// lanes are the parts of the world that a fault needs to itself. Faults in different lanes overlap.
type lanes int

const (
	relayLane lanes = 1 << iota
	brokerLinkLane
	databaseLinkLane
	postgresLane
	brokerLane
	// tableLane is for changes to the outbox's columns, storage and partitions.
	tableLane
	// sessionLane is for a session that keeps a transaction open.
	sessionLane
	// commandLane is for a command that the operator runs for no reason.
	commandLane
	// quotaLane and diskLane keep those faults from a clean stop, which needs the broker to answer and the ledger to take a write.
	// With RabbitMQ, quotaLane is for a queue that takes no messages.
	quotaLane
	diskLane

	// deliveryLanes are all that an event passes on its way to a broker.
	deliveryLanes = relayLane | brokerLinkLane | databaseLinkLane | postgresLane
)

// fault breaks something, and mends it before it returns.
type fault struct {
	name  string
	lanes lanes
	// weight decides its share of a plan.
	weight  int
	inflict func(*strike) error
}

// strike is one occurrence of a fault.
type strike struct {
	*world
	random *rand.Rand
	// target is the relay that was at work when the fault began.
	target *relay
	// frozen is the target's process as of its last freeze.
	frozen *instance
	// mendedAt is set by a fault that goes on after it has mended what it broke.
	mendedAt time.Time
}

// awaitResumed ends a fault, and lets no other begin until the relay has caught up. Otherwise the next restart of the
// relay would hide that it was stuck.
func (s *strike) awaitResumed() error {
	s.mendedAt = time.Now()
	s.resuming.Add(1)
	defer s.resuming.Add(-1)
	return s.awaitCaughtUp()
}

// pause lasts between two numbers of milliseconds.
func (s *strike) pause(least, most int) {
	sleep(s.ctx, time.Duration(least+s.random.IntN(most-least+1))*time.Millisecond)
}

// drawPlan spreads each kind evenly, so that even a short plan has most of them.
func drawPlan(seed uint64, count int, kinds []fault) []fault {
	type timed struct {
		fault
		at float64
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var all []timed
	for _, kind := range kinds {
		for i := range count {
			all = append(all, timed{kind, (float64(i) + random.Float64()) / float64(kind.weight)})
		}
	}
	slices.SortFunc(all, func(a, b timed) int { return cmp.Compare(a.at, b.at) })
	plan := make([]fault, count)
	for i := range plan {
		plan[i] = all[i].fault
	}
	return plan
}

// tally counts the faults that were carried out.
type tally struct {
	byKind map[string]int
	// afterProgress counts those that waited for the relay to stream and write its ledger.
	total, afterProgress int
}

func (t tally) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%8d  faults, %d of them after the relay had streamed and recorded more\n", t.total, t.afterProgress)
	for _, name := range slices.Sorted(maps.Keys(t.byKind)) {
		fmt.Fprintf(&text, "%8d    %s\n", t.byKind[name], name)
	}
	return text.String()
}

// inflictPlan lets the relay get somewhere before most faults. The rest hit it while it is finding its feet.
func (w *world) inflictPlan() tally {
	// A fault may pass a few that are waiting for their lanes, or a broker's restart would hold up all.
	const lookAhead = 8
	var (
		done    = tally{byKind: map[string]int{}}
		pending = slices.Clone(w.plan)
		random  = rand.New(rand.NewPCG(w.seed, writerCount+1))
		running sync.WaitGroup
		mu      sync.Mutex // guards busy
		busy    lanes
	)
	defer w.chores.Wait()
	defer running.Wait()
	takeNext := func() (next fault, found bool) {
		mu.Lock()
		defer mu.Unlock()
		at := slices.IndexFunc(pending[:min(len(pending), lookAhead)], func(f fault) bool { return f.lanes&busy == 0 })
		if at < 0 || w.resuming.Load() > 0 {
			return next, false
		}
		next = pending[at]
		pending = slices.Delete(pending, at, at+1)
		busy |= next.lanes
		return next, true
	}

	for len(pending) > 0 && w.ctx.Err() == nil {
		s := &strike{world: w, random: rand.New(rand.NewPCG(w.seed, random.Uint64()))}
		// Records in Kafka may be mere duplicates, or a recovery's. Only the head shows that the stream has moved on.
		switch draw := random.IntN(10); {
		case draw < 6 || done.total == 0:
			w.check(w.awaitQuery("the relay records progress", "SELECT state = 'ready' AND progressed_at > $1 FROM cdcrelay.head",
				time.Now().Add(sampleInterval)))
			done.afterProgress++
		case draw < 8:
			w.check(w.witness.awaitFlow())
		}
		s.pause(0, 400)
		next, found := takeNext()
		for !found && sleep(w.ctx, 50*time.Millisecond) {
			next, found = takeNext()
		}
		if w.ctx.Err() != nil {
			break
		}
		s.target = w.witness.active()
		done.total++
		done.byKind[next.name]++
		label := fmt.Sprintf("fault %d (%s, with %s at work)", done.total, next.name, s.target.name)
		w.journal.Print(label, " begins")
		running.Go(func() {
			began := time.Now()
			if next.lanes&(brokerLinkLane|brokerLane) != 0 {
				defer w.witness.begin(&w.witness.delays)()
			}
			if err := next.inflict(s); err != nil {
				w.check(fmt.Errorf("%s: %w", label, err))
			}
			w.witness.noteFault(label, checker.Span{From: began, To: cmp.Or(s.mendedAt, time.Now())})
			w.journal.Print(label, " is over after ", time.Since(began).Round(time.Millisecond))
			mu.Lock()
			defer mu.Unlock()
			busy &^= next.lanes
		})
	}
	return done
}
