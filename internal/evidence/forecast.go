package evidence

import (
	"context"
	"time"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

const (
	// releasedFor is how long a gap that has yet to begin is assumed to last.
	releasedFor = 24 * time.Hour
	// newestEntries is how many of the ledger's latest entries are compared with the table.
	// Cleanup has already noted any deletes in older ones.
	newestEntries = 8
)

// GapWouldLose reports whether a gap that began now would be likely to lose events, because others delete rows
// within a day. The running relay notes such deletes, and this looks at the newest entries in case it had no time to.
func GapWouldLose(ctx context.Context, ledger *store.Store, box *preflight.Outbox) (bool, error) {
	entries := new(newestEntries)
	// Until they have been reconciled, the lines of a dropped partition or of a replaced table look like deleted rows.
	if box.Changes().RemovesRows() || box.Replaced() {
		entries = new(0)
	}
	snapshot, err := ledger.OpenSnapshot(ctx, box.Rows(), nil)
	if err != nil {
		return false, err
	}
	defer snapshot.Discard(ctx)
	deletions, err := snapshot.Deletions(ctx, entries)
	return deletesYoungRows(deletions, lastSound(nil, deletions), releasedFor), err
}
