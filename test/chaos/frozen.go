//go:build servers

package chaos

import (
	"context"
	"errors"
	"sync"
	"time"

	"cdcrelay/test/stack"
)

// These faults have a migration meet work that reads the outbox and then waits for Kafka. The migration has no lock
// timeout, so if that work keeps its lock, every insert queues behind the migration.
var (
	migrateInRecovery = fault{"migrate while a recovery waits for a frozen broker", deliveryLanes | tableLane | commandLane, 1, (*strike).migrateInRecovery}
	migrateInReplay   = fault{"migrate while a replay waits for a frozen broker", tableLane | commandLane, 1, (*strike).migrateInReplay}
	migrateInVerify   = fault{"migrate while verify waits for a frozen broker", brokerLinkLane | tableLane | commandLane, 1, (*strike).migrateInVerify}

	frozenFaults = []fault{migrateInRecovery, migrateInReplay, migrateInVerify}
)

// migrateWhileFrozen keeps Kafka frozen until the migration is through, or else for longer than an insert may wait.
func (s *strike) migrateWhileFrozen(thaw func()) error {
	const longestFreeze = 13 * time.Second
	thaw = sync.OnceFunc(thaw)
	defer thaw()
	defer time.AfterFunc(longestFreeze, thaw).Stop()
	s.pause(100, 500)
	s.journal.Print("migrating with no lock timeout")
	return s.awaitExec("the migration commits", "ALTER TABLE outbox DROP IF EXISTS note, ADD note text")
}

// brokerLinks are those of both relays and of the operator's commands.
func (w *world) brokerLinks() []*stack.Proxy {
	return []*stack.Proxy{w.relays[0].brokerLink, w.relays[1].brokerLink, w.operator.brokerLink}
}

func (w *world) healBrokerLinks() {
	for _, link := range w.brokerLinks() {
		link.Heal()
	}
}

// migrateInRecovery freezes Kafka at the recovery's first records, whether a relay or the operator makes it.
func (s *strike) migrateInRecovery() error {
	// An earlier gap must be over, or there would be no slot to drop and no relay to make one.
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	defer s.healBrokerLinks()
	s.killRelays()
	if _, err := s.commit(func() transaction { return s.writers.several(s.random.IntN(keyCount), 400) }); err != nil {
		return err
	}
	if err := s.dropSlot(); err != nil {
		return err
	}
	links := s.brokerLinks()
	first, second, operators := links[0].HoldAtProduce(), links[1].HoldAtProduce(), links[2].HoldAtProduce()
	if err := s.restartRelays(); err != nil {
		return err
	}
	select {
	case <-first:
	case <-second:
	case <-operators:
	case <-time.After(patience):
		return errors.New("no recovery has sent anything")
	}
	return s.migrateWhileFrozen(s.healBrokerLinks)
}

// migrateInReplay repeats the command until one gets as far as sending. Other faults may end it after that.
func (s *strike) migrateInReplay() error {
	link := s.operator.brokerLink
	defer link.Heal()
	frozen := link.HoldAtProduce()
	return await(s.ctx, "a replay sends records", func(ctx context.Context) (bool, error) {
		ended := make(chan error, 1)
		go func() {
			ended <- s.operator.command(ctx, "replay", "--yes", "--from", "20s", allowMissing, allowChanged).err
		}()
		select {
		case err := <-ended:
			sleep(ctx, 500*time.Millisecond)
			return false, err
		case <-frozen:
			err := s.migrateWhileFrozen(link.Heal)
			s.journal.Printf("the replay ended with the error %.200v", <-ended)
			return true, err
		}
	})
}

// migrateInVerify has `verify` wait for events that the relay cannot deliver.
func (s *strike) migrateInVerify() error {
	for _, link := range s.brokerLinks() {
		link.Hold()
	}
	var verifying sync.WaitGroup
	defer verifying.Wait()
	s.pause(200, 400)
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	verifying.Go(func() {
		defer cancel()
		s.operator.verify(ctx, "--wait", "15s")
	})
	s.pause(200, 1000)
	return s.migrateWhileFrozen(s.healBrokerLinks)
}
