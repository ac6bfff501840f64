//go:build servers

package chaos

import (
	"context"
	"errors"
	"syscall"
	"time"

	"cdcrelay/test/stack"
)

var (
	killRelay       = fault{"kill the relay", relayLane, 8, (*strike).killRelay}
	killUnanswered  = fault{"kill the relay while the broker is stalled", relayLane | brokerLinkLane, 5, (*strike).killUnanswered}
	killUnrecorded  = fault{"kill the relay between the broker's answer and the ledger's commit", relayLane | databaseLinkLane | postgresLane, 7, (*strike).killUnrecorded}
	cutUnrecorded   = fault{"cut off Postgres between the broker's answer and the ledger's commit", relayLane | databaseLinkLane | postgresLane, 3, (*strike).cutUnrecorded}
	freezeBriefly   = fault{"freeze the relay briefly", relayLane, 9, (*strike).freezeBriefly}
	freezeAndEvict  = fault{"freeze the relay, end its sessions, and wake it once replaced", relayLane, 4, (*strike).freezeAndEvict}
	freezeForLong   = fault{"freeze the relay until it times out and is replaced", relayLane | databaseLinkLane | postgresLane, 1, (*strike).freezeForLong}
	stopCleanly     = fault{"stop both relays cleanly", deliveryLanes | brokerLane | quotaLane | diskLane, 2, (*strike).stopCleanly}
	dropSlot        = fault{"drop the slot", postgresLane, 4, (*strike).dropSlot}
	crashPostgres   = fault{"crash Postgres", postgresLane, 3, (*strike).crashPostgres}
	restartPostgres = fault{"restart Postgres", postgresLane, 1, (*strike).restartPostgres}
	promote         = fault{"promote the standby", postgresLane, 2, (*strike).promote}
	promoteLagging  = fault{"promote a standby that is behind", postgresLane, 2, (*strike).promoteLagging}
	killBroker      = fault{"kill a broker", brokerLane, 2, (*strike).killBroker}
	freezeBroker    = fault{"freeze a broker", brokerLane, 3, (*strike).freezeBroker}

	// loseCommitReply needs exactly-once delivery.
	loseCommitReply = fault{"lose the reply to a Kafka commit", deliveryLanes, 6, (*strike).loseCommitReply}

	// briefFaults are all the failures of processes and links but the one that takes half a minute.
	briefFaults = []fault{
		killRelay, killUnanswered, killUnrecorded, cutUnrecorded, freezeBriefly, freezeAndEvict, stopCleanly,
		dropSlot, crashPostgres, restartPostgres, promote, promoteLagging, killBroker, freezeBroker,
		brokerLinkFault("reset", 7, resetLink), databaseLinkFault("reset", 5, resetLink),
		brokerLinkFault("cut", 5, cutLink), databaseLinkFault("cut", 3, cutLink),
		brokerLinkFault("stall", 6, stallLink), databaseLinkFault("stall", 6, stallLink),
		brokerLinkFault("lose responses on", 8, loseResponses), databaseLinkFault("lose responses on", 4, loseResponses),
	}
)

func brokerLinkFault(verb string, weight int, disturb func(*strike, *stack.Proxy)) fault {
	return fault{verb + " the link to the broker", brokerLinkLane, weight, func(s *strike) error {
		disturb(s, s.target.brokerLink)
		return nil
	}}
}

func databaseLinkFault(verb string, weight int, disturb func(*strike, *stack.Proxy)) fault {
	return fault{verb + " the link to Postgres", databaseLinkLane, weight, func(s *strike) error {
		defer s.witness.noteAbsence(s.target)()
		disturb(s, s.target.databaseLink)
		return nil
	}}
}

func resetLink(_ *strike, link *stack.Proxy) { link.Reset() }

func cutLink(s *strike, link *stack.Proxy) {
	link.Refuse()
	s.pause(200, 1500)
	link.Heal()
}

func stallLink(s *strike, link *stack.Proxy) {
	link.Hold()
	s.pause(200, 2000)
	link.Heal()
}

// loseResponses ends with a reset, so that the run need not wait for the relay's timeouts.
func loseResponses(s *strike, link *stack.Proxy) {
	link.LoseResponses()
	s.pause(300, 1200)
	link.Heal()
	link.Reset()
}

// loseCommitReply leaves the relay to find out what became of its transaction, or else its successor.
func (s *strike) loseCommitReply() error {
	defer s.target.brokerLink.Heal()
	defer s.target.other().brokerLink.Heal()
	var struck *relay
	select {
	case <-s.target.brokerLink.LoseCommitResponse():
		struck = s.target
	case <-s.target.other().brokerLink.LoseCommitResponse():
		struck = s.target.other()
	case <-time.After(patience):
		return errors.New("no relay has committed a Kafka transaction")
	}
	s.pause(50, 600)
	if s.random.IntN(3) == 0 {
		return struck.killAndRestart()
	}
	struck.brokerLink.Reset()
	return nil
}

func (s *strike) killRelay() error { return s.target.killAndRestart() }

// killUnanswered sometimes lets the dead relay's requests arrive late.
func (s *strike) killUnanswered() error {
	link := s.target.brokerLink
	link.Hold()
	defer link.Heal()
	s.pause(1100, 1600)
	s.target.kill()
	if s.random.IntN(3) == 0 {
		s.pause(0, 2500)
	} else {
		link.Reset()
	}
	return s.target.start()
}

func (s *strike) killUnrecorded() error {
	return s.whileUnrecorded((*relay).killAndRestart)
}

func (s *strike) cutUnrecorded() error {
	return s.whileUnrecorded(func(r *relay) error {
		r.databaseLink.Reset()
		return nil
	})
}

// whileUnrecorded blocks the ledger, and acts on the relay that then waits to list what Kafka has acknowledged.
func (s *strike) whileUnrecorded(act func(*relay) error) error {
	var actErr error
	err := await(s.ctx, "a relay writes the ledger", func(ctx context.Context) (bool, error) {
		// The lock is given up now and then, because the relays may be waiting for a command that needs the ledger.
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return true, s.database.whileLocked(ctx, "cdcrelay.ledger IN SHARE MODE", func() error {
			var blocked string
			err := await(ctx, "it waits for the lock", func(ctx context.Context) (bool, error) {
				return true, s.database.pool.QueryRow(ctx, `SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
					WHERE relation = 'cdcrelay.ledger'::regclass AND NOT granted AND application_name LIKE 'relay-%'`).Scan(&blocked)
			})
			if err == nil {
				actErr = act(s.relayNamed(blocked))
			}
			return err
		})
	})
	return errors.Join(err, actErr)
}

func (s *strike) freeze() (wake func()) {
	endAbsence := s.witness.noteAbsence(s.target)
	s.frozen = s.target.latest()
	s.target.signal(syscall.SIGSTOP)
	return func() {
		s.target.signal(syscall.SIGCONT)
		endAbsence()
	}
}

func (s *strike) freezeBriefly() error {
	defer s.freeze()()
	s.pause(200, 2000)
	return nil
}

// freezeAndEvict does what the server's timeouts would, without the wait. The relay wakes with events in its socket.
func (s *strike) freezeAndEvict() error {
	defer s.freeze()()
	s.pause(200, 500)
	if err := s.evict(); err != nil {
		return err
	}
	return s.awaitSuccessor()
}

func (s *strike) evict() error {
	return s.awaitQuery("the frozen relay's sessions have ended",
		"SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity WHERE application_name = $1", s.target.name)
}

func (s *strike) freezeForLong() error {
	// Only a relay with the lock has a timeout to run into.
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	s.target = s.witness.active()
	defer s.freeze()()
	return s.awaitSuccessor()
}

// awaitTakeover follows a freeze. If that met a process which had exited, the target's next one may take the slot itself.
func (s *strike) awaitTakeover() error {
	return await(s.ctx, "the other relay takes over", func(context.Context) (bool, error) {
		return s.witness.active() != s.target || s.target.latest() != s.frozen, nil
	})
}

func (s *strike) awaitSuccessor() error {
	err := s.awaitTakeover()
	if err == nil {
		err = s.witness.awaitFlow()
		s.pause(0, 1500)
	}
	return err
}

func (s *strike) stopCleanly() error {
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	active := s.witness.active()
	return errors.Join(active.other().stop(s.ctx), active.stop(s.ctx), s.witness.sampleCleanStop(s.ctx), active.start(), active.other().start())
}

func (s *strike) dropSlot() error {
	defer s.witness.begin(&s.witness.slotLosses)()
	return await(s.ctx, "the slot is dropped", func(ctx context.Context) (bool, error) {
		dropped, err := s.database.pool.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot($1)
			FROM pg_replication_slots WHERE slot_name = $1`, slotName)
		return dropped.RowsAffected() == 1, err
	})
}

func (s *strike) crashPostgres() error {
	defer s.witness.begin(&s.witness.counterResets)()
	s.database.primary.StopImmediate()
	return s.database.restartPrimary()
}

// restartPostgres also shows that no relay holds a shutdown up.
func (s *strike) restartPostgres() error {
	if err := s.database.primary.StopFast(patience); err != nil {
		return err
	}
	return s.database.restartPrimary()
}

func (s *strike) promote() error {
	defer s.beginFailover()()
	s.database.primary.StopImmediate()
	s.witness.notePromotion()
	return s.database.replacePrimary()
}

// promoteLagging loses the ledger's last writes, and the commits that were waiting for the standby.
func (s *strike) promoteLagging() error {
	defer s.beginFailover()()
	s.database.standby.StopImmediate()
	s.pause(1000, 2000)
	s.database.primary.StopImmediate()
	s.witness.notePromotion()
	if err := s.database.standby.Start(); err != nil {
		return err
	}
	return s.database.replacePrimary()
}

func (s *strike) beginFailover() (end func()) {
	endLoss, endReset := s.witness.begin(&s.witness.slotLosses), s.witness.begin(&s.witness.counterResets)
	endPromotion := s.witness.begin(&s.witness.promotions)
	return func() {
		endLoss()
		endReset()
		endPromotion()
	}
}

func (s *strike) anyBroker() *stack.Broker {
	return s.topics.kafka.Brokers[s.random.IntN(len(s.topics.kafka.Brokers))]
}

func (s *strike) killBroker() error {
	broker := s.anyBroker()
	broker.Kill()
	s.pause(500, 3000)
	if err := broker.Start(); err != nil {
		return err
	}
	return s.topics.awaitReplicas(s.ctx)
}

// freezeBroker sometimes lasts long enough for its partitions to get other leaders.
func (s *strike) freezeBroker() error {
	broker := s.anyBroker()
	broker.Pause()
	s.pause(500, 5000)
	broker.Resume()
	return s.topics.awaitReplicas(s.ctx)
}
