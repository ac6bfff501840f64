package relay

import (
	"slices"
	"sync"
	"time"

	"cdcrelay/event"
)

// Role is what an instance is doing.
type Role string

const (
	// Connecting instances have no session with Postgres.
	Connecting Role = "connecting"
	// StandingBy instances wait for the lock, or for `recover` after `release`.
	StandingBy Role = "standby"
	// Active instances stream.
	Active Role = "active"
	// Recovering instances publish what the slot missed.
	Recovering Role = "recovering"
	// Blocked instances have met something that needs a person, and wait for it to be mended.
	Blocked Role = "blocked"
)

// Roles lists every Role.
var Roles = []Role{Connecting, StandingBy, Active, Recovering, Blocked}

// Block says where a blocked instance's trouble lies.
type Block string

const (
	// ByGap needs `cdcrelay recover`.
	ByGap Block = "gap"
	// ByPostgres is the server's settings, the role's rights, the table, or a missing `init`.
	ByPostgres Block = "postgres"
	// ByKafka is another cluster, or one that refuses the relay's requests.
	ByKafka Block = "kafka"
)

// Blocks lists every Block.
var Blocks = []Block{ByGap, ByPostgres, ByKafka}

// Wait is what delivery has been waiting for, for a second or more.
type Wait string

const (
	// ForKafka means that events are not acknowledged yet.
	ForKafka Wait = "kafka"
	// ForLedger means that Postgres is slow to record what Kafka has acknowledged.
	ForLedger Wait = "ledger"
	// ForParking means that the dead letters are at their cap.
	ForParking Wait = "parking"
	// ForStandby means that a synchronous standby, or one in synchronized_standby_slots, is behind.
	ForStandby Wait = "standby"
)

// Waits lists every Wait.
var Waits = []Wait{ForKafka, ForLedger, ForParking, ForStandby}

// LatencyBounds are the upper ends of Latency's buckets.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute, 10 * time.Minute,
}

// Latency is a histogram of the time from commit to acknowledgement. Its last bucket has no upper end.
type Latency struct {
	Buckets [len(LatencyBounds) + 1]uint64
	Seconds float64
}

// Delivery is the pipeline's state, at most a second old. It is zero while no pipeline runs.
type Delivery struct {
	// At is when the pipeline last reported.
	At time.Time
	// WaitingFor is empty while events flow, or there are none.
	WaitingFor Wait
	// Unsettled events have been read, and are neither acknowledged nor parked.
	Unsettled int
	// Oldest is the commit time of the first of them, by the database's clock, or zero.
	Oldest time.Time
	// Settled is an LSN below which every event is settled. Unlike the slot, it follows every little growth of the WAL.
	Settled event.LSN
}

// Activity is a snapshot of one instance. Its counts start with the process, and leave recoveries out.
type Activity struct {
	Role Role
	// Block is empty unless the Role is Blocked.
	Block Block
	Delivery

	Published, Parked, Discarded uint64
	// Interruptions counts the sessions that a passing failure ended or kept from starting.
	Interruptions uint64
	Latency       Latency
}

// Monitor lets other goroutines see a relay's Activity. The zero Monitor is ready for use.
type Monitor struct {
	mu  sync.Mutex
	now Activity
}

// Activity never waits for I/O.
func (m *Monitor) Activity() Activity {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now
	// A blocked instance goes through the other roles each time that it tries again.
	if now.Block != "" {
		now.Role = Blocked
	} else if now.Role == "" {
		now.Role = Connecting
	}
	return now
}

func (m *Monitor) update(change func(*Activity)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.now)
}

func (m *Monitor) become(role Role) {
	m.update(func(a *Activity) { a.Role = role })
}

// acknowledged takes the lock once for a whole report, and allocates nothing.
func (m *Monitor) acknowledged(records []*event.Record, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now.Published += uint64(len(records))
	for _, record := range records {
		// The database's clock may be ahead.
		took := max(0, now.Sub(record.CommitTime))
		bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
		m.now.Latency.Buckets[bucket]++
		m.now.Latency.Seconds += took.Seconds()
	}
}
