package replay

import (
	"context"
	"slices"

	"cdcrelay/event"
)

// Reason says why a published event cannot be sent as it was.
type Reason string

const (
	// Deleted events have no row any more.
	Deleted Reason = "deleted"
	// Changed events give another record than they did, by their row or by the routing settings.
	Changed Reason = "changed"
	// Unroutable events have changed so that they give no valid record.
	Unroutable Reason = "unroutable"
)

// step is one published event, as it would be sent today.
type step struct {
	receipt *event.Receipt
	// record is nil if there is none to send, or if the key filter leaves it out.
	record *event.Record
	// flaw is set whatever the key filter says, since the ledger does not know what the key was.
	flaw Reason
}

// rebuild visits each receipt of a chunk in order. The check and the sending both use it, so they agree.
func (r *replay) rebuild(ctx context.Context, receipts []event.Receipt, visit func(i int, s step) error) error {
	return r.snapshot.EachRowOf(ctx, receipts, func(i int, row *event.Event) error {
		s := step{receipt: &receipts[i]}
		if row == nil {
			s.flaw = Deleted
			return visit(i, s)
		}
		record, err := r.router.Route(*row)
		if err != nil {
			return err
		}
		if record.Fault != nil {
			s.flaw = Unroutable
			return visit(i, s)
		}
		if record.Checksum != s.receipt.Checksum || record.Topic != s.receipt.Topic || !r.placedAsBefore(record, s.receipt) {
			s.flaw = Changed
		}
		if r.Into != "" {
			record.Topic = r.Into
		}
		if len(r.Keys) == 0 || record.Key != nil && slices.Contains(r.Keys, string(record.Key)) {
			s.record = record
		}
		return visit(i, s)
	})
}

// placedAsBefore reports whether the record has the partition and the timestamp that the published one had.
// Where the ledger does not know those, it goes by the settings that the relay last ran with.
func (r *replay) placedAsBefore(record *event.Record, receipt *event.Receipt) bool {
	if receipt.Placement != event.PlacementUnknown {
		return record.Placement() == receipt.Placement
	}
	now, last := &r.cfg.Routing, &r.head.Routing
	return now.PartitionColumn == last.PartitionColumn && now.TimestampColumn == last.TimestampColumn
}

// floors returns, for each i up to and including len(positions), the lowest of positions[i:] and beyond.
// Events are not published in the order of their positions, so what remains after i can lie below it.
func floors(positions []event.Position, beyond event.Position) []event.Position {
	lowest := append(slices.Clip(positions), beyond)
	for i := len(positions) - 1; i >= 0; i-- {
		lowest[i] = lower(lowest[i], lowest[i+1])
	}
	return lowest
}

func lower(a, b event.Position) event.Position {
	if b.Before(a) {
		return b
	}
	return a
}

func positionsOf(receipts []event.Receipt) []event.Position {
	positions := make([]event.Position, len(receipts))
	for i := range receipts {
		positions[i] = receipts[i].Position
	}
	return positions
}
