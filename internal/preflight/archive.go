package preflight

import (
	"context"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/replication"
)

// ArchiveAdvice is what `init` and `doctor` recommend where rows are deleted.
const ArchiveAdvice = "give the relay --archive 7d, or as long as you may want to replay; it keeps a compressed copy of each row, payload included"

// shortRetention is the retention below which a mistake that is noticed the next morning can no longer be replayed.
const shortRetention = 24 * time.Hour

// NeedsArchive reports whether a relay that is being set up would soon have nothing to replay: it has no archive, and
// either its retention is short, or Postgres has counted deletes that no retention explains.
func NeedsArchive(ctx context.Context, db replication.Querier, cfg config.Config, tables []*Table) (bool, error) {
	switch {
	case cfg.Archive != nil:
		return false, nil
	case cfg.Retention != nil:
		return *cfg.Retention < shortRetention, nil
	}
	for _, table := range tables {
		if usage, err := table.Usage(ctx, db); err != nil || usage.HasDeletes {
			return usage.HasDeletes, err
		}
	}
	return false, nil
}
