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

// IDSequences returns the sequences that give the events' ids.
func (o *Outbox) IDSequences(ctx context.Context, db replication.Querier) (sequences []*replication.Sequence, err error) {
	for _, table := range o.Tables {
		sequence, err := replication.InspectSequence(ctx, db, table.Table, table.Rows.IDColumn)
		if err != nil {
			return nil, err
		}
		if sequence != nil {
			sequences = append(sequences, sequence)
		}
	}
	return sequences, nil
}

// RepeatedIDsRisk describes a sequence that a promotion or a restore may have taken back, until it has been moved on.
// It returns nil if there is no such risk. The server cannot tell how far the lost history went, or whether any was lost.
func (o *Outbox) RepeatedIDsRisk(ctx context.Context, ledger *store.Store, server *replication.Conn) (*problem.Error, error) {

	ids, err := ledger.IDsSinceFork(ctx)
	if err != nil {
		return nil, err
	}
	if unrecorded := o.Head.SystemID != "" && (o.Head.SystemID != server.SystemID || o.Head.Timeline != server.Timeline); unrecorded {
		ids.Then = ids.Now
	} else if ids.Age == nil || *ids.Age > forkMemory {
		return nil, nil
	}
	sequences, err := o.IDSequences(ctx, ledger.Conn())
	if len(sequences) == 0 {
		return nil, err
	}
	sequence := sequences[0]
	if len(sequences) > 1 {
		return problem.New(problem.Setup, "the database was promoted or restored, and %d sequences give the events' ids: if any commit was lost, "+
			"new events get ids that were already published, and consumers drop them as duplicates", len(sequences)).
			WithFix("unless a synchronous standby was promoted, move each sequence on once, as its owner, like this one: %s", sequence.LeapSQL()), nil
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
