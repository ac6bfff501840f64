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
	if err := s.outbox.CheckState(); err != nil {
		return nil, err
	}
	if err := s.outbox.CheckServer(server); err != nil {
		return nil, err
	}
	slot, err := s.checkSlot(ctx)
	if err != nil {
		return nil, err
	}
	catalog, err := s.outbox.CheckCatalog(ctx, db)
	if err != nil {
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
	if err := s.claim(ctx, server, catalog); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

func (s *session) checkSlot(ctx context.Context) (*replication.Slot, error) {
	slot, err := replication.InspectSlot(ctx, s.ledger.Conn(), s.Config.Slot)
	if err != nil {
		return nil, err
	}
	return slot, s.outbox.CheckSlot(s.Config.Slot, slot)
}

func (s *session) claim(ctx context.Context, server *replication.Conn, catalog store.Catalog) error {
	// Only now that the stream holds the slot can nothing else move it.
	slot, err := s.checkSlot(ctx)
	if err != nil {
		return err
	}
	if slot.ActivePID != server.PID {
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
	if s.outbox.Head, err = preflight.RequireHead(ctx, s.ledger, s.Config); err != nil {
		s.outbox.Head = before
		return err
	}
	if s.outbox.Head.Progress.Confirmable != before.Progress.Confirmable {
		return store.ErrSuperseded
	}
	s.generation = s.ledger.Generation()
	return nil
}
