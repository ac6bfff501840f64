package session

import (
	"cdcrelay/checkpoint"
	"cdcrelay/internal/config"
)

// bytesPerTable is what each table takes from the memory budget.
const bytesPerTable = 2 << 10

// limitsFor shares out the heap. Whatever else needs memory takes it from the budget for events, down to half of that,
// because a garbage collector with no room costs far more speed than a smaller budget does.
func limitsFor(cfg config.Config, tables int) checkpoint.Limits {
	limits := checkpoint.DefaultLimits()
	half := limits.Bytes / 2
	if cfg.Compression == "zstd" {
		limits.Bytes = half // Its encoder and its output take the rest.
	}
	if cfg.ExactlyOnce {
		limits.TransactionBytes = 2 * limits.Bytes // This is the largest database transaction that is not split.
	}
	limits.Bytes = max(half, limits.Bytes-(tables-1)*bytesPerTable)
	if cfg.ExactlyOnce {
		limits.Bytes += limits.Bytes / 2 // One Kafka transaction gathers while the one before it commits.
	}
	if cfg.Archive != nil && *cfg.Archive > 0 {
		limits.ArchiveBytes = checkpoint.DefaultArchiveBytes
	}
	return limits
}
