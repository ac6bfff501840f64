package session

import (
	"context"
	"errors"

	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// takeSlot checks that nothing can have been missed, starts the stream, and claims the ledger.
func (s *Session) takeSlot(streaming context.Context, server *replication.Conn) (*pipeline.Reader, error) {
	ctx, cancel := context.WithTimeout(streaming, catalogLimit)
	defer cancel()
	db, head := s.Ledger.Conn(), s.Outbox.Head

	// This warning comes before the checks, which may stop the relay, because services go on writing meanwhile.
	if err := warnOfRepeatedIDs(ctx, s.Log, s.Ledger, s.Outbox, server); err != nil {
		return nil, err
	}
	if err := s.Outbox.ReadSlot(ctx, db); err != nil {
		return nil, err
	}
	slot, soundness := s.Outbox.Slot, s.Outbox.Check(ctx, db, server)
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

	reader, err := OpenReader(streaming, s.Config, server, head)
	if err != nil {
		return nil, err
	}
	if err := s.claim(ctx, server, soundness.Current); err != nil {
		reader.Close()
		return nil, err
	}
	return reader, nil
}

// claim raises the ledger's generation, so that no earlier instance can write to it again, and rereads the head.
func (s *Session) claim(ctx context.Context, server *replication.Conn, catalog store.Catalog) error {
	// Check the slot again, since something else could have moved it until the stream took hold of it.
	if err := s.Outbox.ReadSlot(ctx, s.Ledger.Conn()); err != nil {
		return err
	}
	if err := s.Outbox.CheckPosition(server).Err(); err != nil {
		return err
	}
	if s.Outbox.Slot.ActivePID != server.PID {
		return errors.New("the SQL and replication connections reached different servers")
	}
	before := s.Outbox.Head
	if s.Reclaim && before.SystemID == server.SystemID && before.Timeline == server.Timeline {
		if resumed, err := s.Ledger.Reclaim(ctx, s.Memory.generation); resumed || err != nil {
			return err
		}
	}
	if err := s.Ledger.Claim(ctx); err != nil {
		return err
	}
	if err := recordServer(ctx, s.Log, s.Ledger, before, server); err != nil {
		return err
	}
	if !s.SpoolOnly {
		if err := s.recordSettings(ctx, catalog); err != nil {
			return err
		}
	}
	head, err := preflight.RequireHead(ctx, s.Ledger, s.Config)
	if err != nil {
		return err
	}
	head.Tables, s.Outbox.Head = before.Tables, head // The Outbox's tables refer to these records.
	if s.Outbox.Head.Progress.Resume() != before.Progress.Resume() {
		return store.ErrSuperseded
	}
	s.Memory.generation = s.Ledger.Generation()
	return nil
}

// recordSettings makes this session's settings the relay's, and warns if that changes what is published.
func (s *Session) recordSettings(ctx context.Context, catalog store.Catalog) error {
	if missing := s.Outbox.MissingTraceColumn(s.Config); missing != nil {
		s.Log.Warn(missing.Cause, "fix", missing.Fix)
	}
	if err := s.Ledger.RecordStartup(ctx, catalog, s.Config.Routing, s.Outbox.ColumnsByRecord(), s.Config.ExactlyOnce); err != nil {
		return err
	}
	if changes := s.Outbox.Columns().SettingsChanges(s.Outbox.Head, s.Config); len(changes) > 0 {
		s.Log.Warn("taking over with other settings than the relay had", "changes", changes, "fix", "unless you meant to change them: "+preflight.SettingsFix)
		if s.OnSettingsChange != nil {
			s.OnSettingsChange()
		}
	}
	return nil
}
