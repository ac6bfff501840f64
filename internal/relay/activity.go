package relay

import (
	"sync"

	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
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
	// Blocked instances have met something that needs a person, and wait for it to be fixed.
	Blocked Role = "blocked"
)

// Roles lists every Role.
var Roles = []Role{Connecting, StandingBy, Active, Recovering, Blocked}

// BlockReason says where a blocked instance's trouble lies.
type BlockReason string

const (
	// ByGap needs `cdcrelay recover`.
	ByGap BlockReason = "gap"
	// ByPostgres is the server's settings, the role's rights, the table, or a missing `init`.
	ByPostgres BlockReason = "postgres"
	// ByBroker is another cluster, or one that refuses the relay's requests.
	ByBroker BlockReason = "broker"
)

// Label is the word that users see for the reason. ByBroker goes by the destination's label.
func (r BlockReason) Label(broker string) string {
	if r == ByBroker {
		return broker
	}
	return string(r)
}

// BlockReasons lists every BlockReason.
var BlockReasons = []BlockReason{ByGap, ByPostgres, ByBroker}

// Activity is a snapshot of one instance. Its counts start with the process, and leave recoveries out.
type Activity struct {
	Role Role
	// Block is empty unless the Role is Blocked.
	Block BlockReason
	pipeline.Delivery
	pipeline.Counts
	Topics []pipeline.TopicCount
	// Interruptions counts the sessions that a transient failure ended or kept from starting.
	Interruptions uint64
	// SettingsDiffer is set while the instance stands by with other settings than the active one has.
	// SettingsChanges counts the times that it has taken over with such settings.
	SettingsDiffer  bool
	SettingsChanges uint64
}

// Monitor lets other goroutines see a relay's Activity. The zero Monitor is ready for use.
type Monitor struct {
	Pipeline pipeline.Monitor

	mu  sync.Mutex
	now Activity
	// ledgerCause is set while no pipeline runs because the ledger cannot be written.
	ledgerCause event.WaitCause
}

// Activity returns the latest figures. It never waits for I/O.
func (m *Monitor) Activity() Activity {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now
	now.Delivery, now.Counts = m.Pipeline.Snapshot()
	now.Topics = m.Pipeline.TopicCounts()
	if m.ledgerCause != "" {
		now.WaitingFor, now.Cause = pipeline.ForLedger, m.ledgerCause
	}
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

func (m *Monitor) waitForLedger(cause event.WaitCause) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledgerCause = cause
}
