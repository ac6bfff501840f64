package relay

import "context"

// migrate updates a schema of an earlier format, if the relay's role may and its settings are right.
func (s *session) migrate(ctx context.Context) error {
	from, err := s.ledger.Migrate(ctx, func() error { return s.open(ctx) })
	if from > 0 {
		s.Log.Info("migrated the cdcrelay schema", "from_format", from)
	}
	return err
}
