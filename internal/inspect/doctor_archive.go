package inspect

import (
	"context"

	"cdcrelay/internal/display"
	"cdcrelay/internal/preflight"
)

// checkArchive recommends an archive where something other than the relay deletes rows that a replay would need.
func (d *doctor) checkArchive(ctx context.Context) (string, error) {
	if d.cfg.Archive != nil && *d.cfg.Archive > 0 {
		return "a copy of each published event is kept for " + display.FormatDuration(*d.cfg.Archive), nil
	}
	deletes, err := d.deletesSeen(ctx)
	if deletes {
		d.note(Warning, "outbox rows are being deleted, and without --archive their events cannot be replayed", preflight.ArchiveAdvice)
	}
	return "--archive is not set, so an event can be replayed for as long as the outbox has its row", err
}
