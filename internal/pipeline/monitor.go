package pipeline

import (
	"sync"
	"time"

	"cdcrelay/event"
)

// Delivery is a pipeline's state, at most a tick old. It is zero while no pipeline runs.
type Delivery struct {
	// At is when the pipeline last reported.
	At time.Time
	// WaitingFor is one of Waits. It is empty while events flow, or there are none.
	WaitingFor Wait
	// Cause says more exactly why. It is empty if there is no wait, or only a backlog.
	Cause event.WaitCause
	// Unsettled events have been read, and are neither acknowledged nor parked.
	Unsettled int
	// Oldest is the commit time of the first of them, by the database's clock, or zero.
	Oldest time.Time
	// Settled is an LSN below which every event is settled. Unlike the slot, it follows every little growth of the WAL.
	Settled event.LSN
}

// Counts are the events of all the pipelines that have shared a Monitor.
type Counts struct{ Published, Parked, Discarded uint64 }

// Monitor lets other goroutines watch a pipeline. The zero Monitor is ready for use.
type Monitor struct {
	// Latency, if set before a pipeline runs, is given the seconds from each event's commit to its acknowledgement.
	Latency interface{ Observe(seconds float64) }

	mu       sync.Mutex
	delivery Delivery
	counts   Counts
	topics   topicCounts
}

// Snapshot returns the latest figures. It never waits for I/O.
func (m *Monitor) Snapshot() (Delivery, Counts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.delivery, m.counts
}

func (m *Monitor) setDelivery(now Delivery) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.delivery = now
}

// acknowledged counts the records of one report. It takes the lock once, and allocates only for a new topic.
func (m *Monitor) acknowledged(records []*event.Record, now time.Time) {
	if m.Latency != nil {
		for _, record := range records {
			// The database's clock may be ahead.
			m.Latency.Observe(max(0, now.Sub(record.CommitTime)).Seconds())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Published += uint64(len(records))
	m.topics.addPublished(records)
}

func (m *Monitor) committed(changes event.Changes) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Parked += uint64(len(changes.Parked))
	m.topics.addParked(changes.Parked)
	m.counts.Discarded += uint64(len(changes.Discarded))
}
