package pipeline

import (
	"cdcrelay/event"
	"cdcrelay/replication"
)

// confirmGate holds a confirmation back until the standbys have the ledger write that allows it.
//
// The slot must never be ahead of the head, because the next session would take that for a gap. On the primary, writing the
// head first is enough. But Postgres copies a failover slot to a standby apart from the WAL, so the standby could get the
// new slot position before the new head, and then be promoted. Where synchronized_standby_slots lists no standby, the gate
// holds nothing back.
type confirmGate struct {
	// recorded is the head's confirmable position, and confirmed is the highest that the gate has allowed.
	recorded  event.LSN
	confirmed event.LSN
	// candidate is confirmed once the standbys have reached written, which is past the write that recorded it. It stays
	// fixed until then, or a standby that always lags a little would hold the slot back for ever.
	candidate, written event.LSN
}

// advance returns what may be confirmed. The standbys must have been read after recorded was committed.
func (g *confirmGate) advance(standbys replication.Standbys) event.LSN {
	for g.confirmed < g.recorded {
		if g.candidate <= g.confirmed {
			g.candidate, g.written = g.recorded, standbys.Flushed
		}
		if standbys.Replicated < g.written {
			break
		}
		g.confirmed = g.candidate
	}
	return g.confirmed
}
