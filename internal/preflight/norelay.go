package preflight

import (
	"context"
	"fmt"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// noRelay is the error for a slot that has no head. Where the database has other relays, the likely cause is a missing
// --slot, and `init` would make a second relay that publishes each event again.
func noRelay(ctx context.Context, ledger *store.Store, cfg config.Config) error {
	others, err := ledger.OtherRelays(ctx)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return OtherSlotProblem(cfg, others)
	}
	return problem.New(problem.Setup, "this database has no relay with the slot %s", cfg.Slot).
		WithFix("run `cdcrelay init` with the same settings, or check --database-url and --slot")
}

// OtherSlotProblem says that the database's relays, of which there is at least one, all have other slots than cfg names.
func OtherSlotProblem(cfg config.Config, others []store.OtherRelay) *problem.Error {
	var relays, flags []string
	for _, other := range others {
		relays, flags = append(relays, fmt.Sprintf("%s (for %s)", other.Slot, other.Tables)), append(flags, "--slot "+other.Slot)
	}
	return problem.New(problem.Setup, "this database has no relay with the slot %s, but it has %s", cfg.Slot, strings.Join(relays, ", ")).
		WithFix("pass %s; or, to add another relay, run `cdcrelay init` with the same settings", strings.Join(flags, " or "))
}
