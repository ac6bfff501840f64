package replay

import (
	"context"

	"cdcrelay/internal/store"
)

// ResolveRange reads --from and --to as a replay does, for a command that goes by the ledger's lines and needs no rows.
// Its earliest event is therefore the first that has a line.
func ResolveRange(ctx context.Context, ledger *store.Store, head *store.Head, from, to Bound) (_ store.Range, err error) {
	s := scope{head: head}
	if s.snapshot, err = ledger.OpenHistorySnapshot(ctx); err != nil {
		return store.Range{}, err
	}
	defer s.snapshot.Discard(ctx)
	if s.spans, err = ledger.Spans(ctx, head.Pruned); err != nil {
		return store.Range{}, err
	}
	if s.now, err = s.snapshot.Now(ctx); err != nil {
		return store.Range{}, err
	}
	if from.kind == earliest {
		from = Bound{}
	}
	err = s.resolve(ctx, from, to)
	return s.selected, err
}
