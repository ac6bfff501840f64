package relay

import (
	"context"
	"errors"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// takeSlot checks that nothing can have been missed, starts the stream, and claims the ledger.
func (s *session) takeSlot(ctx context.Context, server *replication.Conn) (*replication.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	db, head := s.ledger.Conn(), s.outbox.Head

	// Before the checks, which may stop the relay: services go on writing meanwhile.
	if err := warnOfRepeatedIDs(ctx, s.Log, s.ledger, s.outbox, server); err != nil {
		return nil, err
	}
	if err := s.outbox.ReadSlot(ctx, db); err != nil {
		return nil, err
	}
	slot, soundness := s.outbox.Slot, s.outbox.Check(ctx, db, server)
	if err := soundness.Err(); err != nil {
		return nil, err
	}
	standbys, err := replication.InspectStandbys(ctx, db)
	if err != nil {
		return nil, err
	}
	if err := standbys.CheckNotSynchronous(); err != nil {
		return nil, err
	}
	if err := slot.CheckIdle(); err != nil {
		return nil, err
	}
	if err := server.EnableFailover(ctx, slot); err != nil {
		return nil, err
	}

	stream, err := server.Start(ctx, s.Config.Slot, head.Publication, head.Progress.Confirmable)
	if err != nil {
		return nil, err
	}
	if err := s.claim(ctx, server, soundness.Current); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

func (s *session) claim(ctx context.Context, server *replication.Conn, catalog store.Catalog) error {
	// Only now that the stream holds the slot can nothing else move it.
	if err := s.outbox.ReadSlot(ctx, s.ledger.Conn()); err != nil {
		return err
	}
	if err := s.outbox.CheckPosition(server).Err(); err != nil {
		return err
	}
	if s.outbox.Slot.ActivePID != server.PID {
		return errors.New("the SQL and replication connections reached different servers")
	}
	before := s.outbox.Head
	// A blocked relay may try for days, and must not add to the WAL that its slot holds.
	if s.blockage.trialPause > 0 && before.SystemID == server.SystemID && before.Timeline == server.Timeline {
		if resumed, err := s.ledger.Reclaim(ctx, s.generation); resumed || err != nil {
			return err
		}
	}
	if err := s.ledger.Claim(ctx); err != nil {
		return err
	}
	if err := recordServer(ctx, s.Log, s.ledger, before, server); err != nil {
		return err
	}
	if !before.Routing.Equal(s.Config.Routing) {
		s.Log.Info("the routing settings have changed", "before", before.Routing, "now", s.Config.Routing)
	}
	if err := s.ledger.RecordStartup(ctx, catalog, s.Config.Routing, s.outbox.Columns.History, s.Config.ExactlyOnce); err != nil {
		return err
	}
	head, err := preflight.RequireHead(ctx, s.ledger, s.Config)
	if err != nil {
		return err
	}
	s.outbox.Head = head
	if s.outbox.Head.Progress.Confirmable != before.Progress.Confirmable {
		return store.ErrSuperseded
	}
	s.generation = s.ledger.Generation()
	return nil
}
