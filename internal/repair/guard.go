package repair

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/route"
)

// The slot may hold the only copy of an event, because many services delete each row as soon as they have inserted it.
// So nothing moves the slot past an event, or drops it, unless the event is published, parked or spooled, or still has its row.
// The running relay confirms only what the ledger lists. The commands go by these rules:
//
//   - recover gives the slot's events to a guard's onlyCopies, and publishes those before the slot moves on.
//   - release, and a recovery that gives up, drop the slot only after a guard has found no such event, or spooled them.
//   - teardown refuses while HoldsUnsent finds any event at all, unless it is forced.

const (
	// A batch of the slot's events is looked up in the table at once.
	guardBatchEvents = 1024
	guardBatchBytes  = 1 << 20
)

// guard tells the slot's events that the table could give again from those of which the slot holds the only copy.
type guard struct {
	cfg     config.Config
	box     *preflight.Outbox
	router  *route.Router
	matcher *preflight.Matcher
	// doubtsResent is set if the rows in doubt are published from the table.
	doubtsResent bool
}

func newGuard(cfg config.Config, box *preflight.Outbox) (g *guard, err error) {
	g = &guard{cfg: cfg, box: box}
	if g.router, err = box.NewRouter(cfg); err != nil {
		return nil, err
	}
	g.matcher, err = box.NewMatcher(cfg)
	return g, err
}

// onlyCopies returns those of the slot's records that no row of the snapshot can stand in for. It may reuse the slice.
// A row with the same id is not enough: the id may have been used again, and a row in doubt is not sent.
func (g *guard) onlyCopies(ctx context.Context, snapshot *store.Snapshot, records []*event.Record) ([]*event.Record, error) {
	byID := map[string][]*event.Record{}
	var ids []string
	for _, record := range records {
		if record.ID != "" && byID[record.ID] == nil {
			ids = append(ids, record.ID)
		}
		byID[record.ID] = append(byID[record.ID], record)
	}
	inDoubt, err := snapshot.InDoubt(ctx, ids)
	if err != nil {
		return nil, err
	}
	hasRow, inTable := map[string]bool{}, map[*event.Record]bool{}
	err = snapshot.EachWithID(ctx, ids, func(id string, row event.Event) error {
		hasRow[id] = true
		if inDoubt[id] && !g.doubtsResent {
			return nil
		}
		for _, record := range byID[id] {
			match, err := g.matcher.Match(row, store.Line{Outcome: event.Published, Receipt: record.Receipt()})
			if err != nil {
				return err
			}
			inTable[record] = inTable[record] || match != event.Changed
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// An unfinished recovery may have published a row that has been deleted since.
	recovered, err := snapshot.ListedByRecovery(ctx, slices.DeleteFunc(ids, func(id string) bool { return hasRow[id] }), g.box.Head.Progress.Confirmable)
	return slices.DeleteFunc(records, func(record *event.Record) bool { return inTable[record] || recovered[record.ID] }), err
}

// eachBatch routes the unsent events of the spool and the slot, and visits them some at a time. The visitor may keep the slice.
func (g *guard) eachBatch(ctx context.Context, ledger *store.Store, visit func([]*event.Record) error) error {
	return g.inBatches(func(add func(event.Event) error) error {
		return EachUnsent(ctx, g.cfg, ledger, g.box.Head, g.box.AllTables(), add)
	}, visit)
}

// inBatches routes the events that read adds, and visits them some at a time.
func (g *guard) inBatches(read func(add func(event.Event) error) error, visit func([]*event.Record) error) error {
	batcher := pipeline.Batcher{MaxRecords: guardBatchEvents, MaxBytes: guardBatchBytes}
	err := read(func(e event.Event) error {
		record, err := g.router.Route(e)
		if err != nil || !batcher.Add(record, record.Footprint()) {
			return err
		}
		return visit(batcher.Take())
	})
	// What was read before a gap is sound.
	if batcher.Empty() || err != nil && !isGap(err) {
		return err
	}
	return cmp.Or(visit(batcher.Take()), err)
}

// onlyCopiesNow is onlyCopies in a snapshot of its own, so that reading a long slot keeps no migration waiting.
func (g *guard) onlyCopiesNow(ctx context.Context, outbox *database.OutboxReader, records []*event.Record) (onlyCopies []*event.Record, err error) {
	err = outbox.Read(ctx, func(ctx context.Context, reader *store.Store) error {
		snapshot, err := reader.OpenSnapshot(ctx, g.box.Rows(), nil)
		if err != nil {
			return err
		}
		defer snapshot.Discard(ctx)
		onlyCopies, err = g.onlyCopies(ctx, snapshot, slices.Clone(records))
		return err
	})
	return onlyCopies, err
}

// countOnlyCopies reads the whole spool and slot.
func (g *guard) countOnlyCopies(ctx context.Context, ledger *store.Store) (events int64, err error) {
	outbox := &database.OutboxReader{Config: g.cfg, Ledger: ledger}
	defer outbox.Close()
	err = g.eachBatch(ctx, ledger, func(records []*event.Record) error {
		records, err := g.onlyCopiesNow(ctx, outbox, records)
		events += int64(len(records))
		return err
	})
	return events, err
}

// errOnlyCopies is why dropIfSafe has left the slot.
var errOnlyCopies = errors.New("it holds the only copies of events whose rows have been deleted")

// dropIfSafe drops the slot unless that would lose an event. The caller holds the relay's lock.
func (g *guard) dropIfSafe(ctx context.Context, ledger *store.Store) error {
	onlyCopies, err := g.countOnlyCopies(ctx, ledger)
	if err != nil {
		return err
	}
	if onlyCopies > 0 {
		return errOnlyCopies
	}
	return DropSlot(ctx, g.cfg)
}
