package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"cdcrelay/decode"
	"cdcrelay/internal/cleanup"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const standbyInterval = time.Second

// session lasts as long as one SQL connection. No position outlives it: after a failover or a restore,
// the LSNs that it remembered could mean other events.
type session struct {
	*Relay
	ledger *store.Store
	outbox *preflight.Outbox
	// isFirst is set if the relay has never had a slot that covers all its rows.
	isFirst bool
	// streamed is set once the session has passed every check of the start.
	streamed bool
	// request is set for a session that a command runs, and that ends once it is answered.
	request *Request
}

func (s *session) run(ctx context.Context) error {
	conn, err := database.Connect(ctx, s.Config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	s.ledger = store.New(conn, s.Config.Slot)

	if err := s.migrate(ctx); err != nil {
		return err
	}
	if err := s.standBy(ctx); err != nil {
		return err
	}
	return s.streamUntilGap(ctx)
}

// streamUntilGap is stream, and records a gap that it ends with.
func (s *session) streamUntilGap(ctx context.Context) error {
	err := s.stream(ctx)
	if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap && s.outbox.Head.State == store.StateReady {
		s.recordGap(ctx, gap)
	}
	return err
}

// standBy returns once this instance holds the lock.
func (s *session) standBy(ctx context.Context) error {
	// A standby with the wrong settings should say so now, not on the night that it is needed.
	if err := s.open(ctx); err != nil {
		return err
	}
	// While a gap is on record there is nothing to take the lock for.
	if s.isBlocked() && s.outbox.Head.State == store.StateGap {
		return s.outbox.CheckState()
	}
	kafka := kafkaTrial{refused: make(chan error, 1)}
	defer kafka.stop()
	for announced, began := "", time.Now(); ; {
		waitingFor, err := s.tryLock(ctx)
		if err != nil {
			return err
		}
		if waitingFor == "" {
			return s.open(ctx)
		}
		s.connected = true
		if waitingFor != announced {
			announced = waitingFor
			s.Log.Info("standing by", "slot", s.Config.Slot, "cause", waitingFor)
		}
		s.Monitor.become(StandingBy)
		if time.Since(began) > standbyProof {
			s.unblock()
		}
		kafka.start(ctx, s.Config.KafkaOptions(s.Log, ""))
		select {
		case <-time.After(standbyInterval):
		case err := <-kafka.refused:
			return blame{err, ByKafka}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	s.outbox, err = preflight.Open(ctx, s.ledger, s.Config)
	return err
}

// tryLock says what this instance is waiting for, or "" once it has the lock.
func (s *session) tryLock(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	head, err := preflight.RequireHead(ctx, s.ledger, s.Config)
	if err != nil {
		return "", err
	}
	if head.State == store.StateReleased {
		return "the slot was released; nothing is relayed until `cdcrelay recover` is run", nil
	}
	if locked, err := s.ledger.TryLock(ctx); locked || err != nil {
		return "", err
	}
	return "another instance or command has the slot", nil
}

func (s *session) stream(ctx context.Context) error {
	if s.outbox.Head.State == store.StateReleased {
		return errHandover // Released between the look at the head and the lock.
	}
	s.isFirst = s.outbox.Head.State == store.StateNew || s.outbox.Head.State == store.StateAdopting
	if err := replication.CheckWALLevel(ctx, s.ledger.Conn()); err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, s.Config)
	if err != nil {
		return err
	}
	defer server.Close()
	s.connected = true

	stream, err := s.takeSlot(ctx, server)
	if err != nil {
		return err
	}
	s.streamed = true
	s.Monitor.become(Active)
	if s.blockage.trialPause == 0 {
		s.unblock()
	}
	head := s.outbox.Head
	s.Log.Info("streaming", "slot", s.Config.Slot, "table", head.Table.String(), "from", head.Progress.Confirmable)

	ctx, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop(nil)
	if s.isBlocked() {
		background.Go(func() { s.unblockAfterTrial(ctx) })
	}
	reconciler := &reconcile.Reconciler{
		Config: s.Config, Log: s.Log, Ledger: s.ledger.On(nil), Wake: stream.RequestKeepalive, RestartedFor: &s.restartedFor,
	}
	reconciler.Start(s.outbox)
	background.Go(func() { stop(reconciler.Run(ctx)) })
	watch := newCatalogWatch(s, reconciler)
	background.Go(func() { stop(watch.run(ctx)) })

	decoder := decode.New(head.Epoch(), head.TableOID)
	hooks := StreamHooks{Described: s.whenDescribed(decoder, watch.await), TableRows: reconciler.Take}
	pipeline := Pipeline{
		Config: s.Config, Log: s.Log, Ledger: s.ledger, Head: head, Outbox: s.outbox, Stream: stream, Live: true,
		monitor: &s.Monitor, reconciling: reconciler.Busy, onRequest: watch.checkSoon,
	}
	if s.request != nil {
		pipeline.OnCommit = s.request.OnCommit
		hooks.Done = func() bool { return reconciler.Answered() >= s.request.Number }
	} else {
		cleaner := cleanup.New(s.Config, s.Log, s.ledger, s.outbox)
		background.Go(func() { cleaner.Run(ctx) })
		pipeline.OnCommit = cleaner.Note
	}
	pipeline.Source = FromStream(stream, decoder, Forever, hooks)
	return pipeline.Run(ctx)
}

// recordGap makes sure that undoing the cause does not hide what was missed meanwhile.
func (s *session) recordGap(ctx context.Context, gap *problem.Error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	err := s.ledger.Claim(ctx)
	if err == nil {
		err = s.ledger.RecordGap(ctx, gap.Cause)
	}
	if err != nil {
		s.Log.Warn("the gap could not be recorded", "error", err.Error())
	}
}
