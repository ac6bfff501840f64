package session

import (
	"context"

	"cdcrelay/internal/pipeline"
)

// WriteUnrecorded claims the ledger, and writes what an earlier pipeline could not. It reports whether that still fitted
// the head. Call it between Open and Run, and then call Open again.
func (s *Session) WriteUnrecorded(ctx context.Context, unrecorded *pipeline.Unrecorded) (fits bool, err error) {
	brief, cancel := context.WithTimeout(ctx, StatementLimit)
	defer cancel()
	if err := s.Ledger.Claim(brief); err != nil {
		return false, err
	}
	// Only after the claim can no earlier write still commit.
	if err := s.Open(brief); err != nil {
		return false, err
	}
	return unrecorded.Write(ctx, s.Ledger, connection{s.Ledger, s.Config}, s.Outbox.Head)
}
