package preflight

import (
	"context"
	"time"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// forkMemory is how long after a fork the sequence is still worth moving. By then, ids that were to repeat have done so.
const forkMemory = 7 * 24 * time.Hour

// IDSequence returns the sequence that gives the events' ids, or nil if none does.
func (o *Outbox) IDSequence(ctx context.Context, db replication.Querier) (*replication.Sequence, error) {
	return replication.InspectSequence(ctx, db, o.Table, o.Rows.IDColumn)
}

// RepeatedIDsRisk describes a sequence that a promotion or a restore may have taken back, until it has been moved on.
// It returns nil if there is no such risk. The server cannot tell how far the lost history went, or whether any was lost.
func (o *Outbox) RepeatedIDsRisk(ctx context.Context, ledger *store.Store, server *replication.Conn) (*problem.Error, error) {
	sequence, err := o.IDSequence(ctx, ledger.Conn())
	if sequence == nil {
		return nil, err
	}
	ids, err := ledger.IDsSinceFork(ctx)
	if err != nil {
		return nil, err
	}
	if unrecorded := o.Head.SystemID != "" && (o.Head.SystemID != server.SystemID || o.Head.Timeline != server.Timeline); unrecorded {
		ids.Then = ids.Now
	} else if ids.Age == nil || *ids.Age > forkMemory {
		return nil, nil
	}
	if sequence.Last != nil {
		ids.Now = sequence.Last
	}
	// Half a leap counts as moved on, because the newest listed id is only near the sequence's value.
	if ids.Then != nil && ids.Now != nil && float64(*ids.Now-*ids.Then)/float64(sequence.Leap) >= 0.5 {
		return nil, nil
	}
	return problem.New(problem.Setup,
		"the database was promoted or restored, and the sequence %s gives the events' ids: if any commit was lost, "+
			"new events get ids that were already published, and consumers drop them as duplicates", sequence.Name).
		WithFix("unless a synchronous standby was promoted, move the sequence on at once, as its owner: %s", sequence.LeapSQL()), nil
}
