//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// These faults break nothing. They are what services and operators do on an ordinary day.
//
// The relay cannot know of a first delete of an unsent row if a crash that loses the slot follows at once. So the
// faults that may be the first to delete keep the Postgres lane until the relay has caught up.
var (
	deleteAtOnce        = fault{"let the service delete its rows for a while", deliveryLanes, 2, (*strike).deleteAtOnce}
	eraseRow            = fault{"delete one row by hand", postgresLane, 1, (*strike).eraseRow}
	eraseInGap          = fault{"delete an unsent row by hand, and drop the slot", postgresLane | relayLane, 1, (*strike).eraseInGap}
	switchRetention     = fault{"switch retention on or off", relayLane, 2, (*strike).switchRetention}
	keepTransactionOpen = fault{"keep a transaction open", sessionLane, 4, (*strike).keepTransactionOpen}
	lockLedger          = fault{"lock the ledger", sessionLane, 3, (*strike).lockLedger}
	runRelease          = fault{"run release, then recover", postgresLane, 2, (*strike).runRelease}
	releaseDeleted      = fault{"run release while only the slot has some events", postgresLane | brokerLinkLane, 1, (*strike).releaseDeleted}
	runRecover          = fault{"run recover", commandLane, 4, (*strike).runRecover}
	runVerify           = fault{"run verify", commandLane, 10, (*strike).runVerify}

	ordinaryFaults = []fault{
		deleteAtOnce, eraseRow, eraseInGap, switchRetention, keepTransactionOpen, lockLedger, runRelease, releaseDeleted, runRecover, runVerify,
		addColumn, renameColumn, retypeColumn, rewriteTable, rewriteInGap, truncateTable,
		attachFilled, dropPartition, detachUnderWrite, reattachPartition,
	}
)

// commit repeats a kind of transaction, with new events each time, until one is answered.
func (s *strike) commit(draw func() transaction) (tx transaction, err error) {
	err = await(s.ctx, "a transaction commits", func(ctx context.Context) (bool, error) {
		tx = draw()
		return true, s.writers.execute(ctx, tx)
	})
	return tx, err
}

func (s *strike) anyEvent() transaction { return s.writers.single(s.random.IntN(keyCount)) }

func (s *strike) deletedEvents() transaction {
	tx := s.writers.several(s.random.IntN(keyCount), 3)
	tx.deletes = true
	return tx
}

// deleteAtOnce starts a stretch that goes on through the next few faults.
func (s *strike) deleteAtOnce() error {
	if !s.writers.deletesNoticed {
		if err := s.awaitCaughtUp(); err != nil {
			return err
		}
		s.writers.deleteUntil.Store(time.Now().Add(patience).UnixNano())
		if err := s.awaitDeletesNoticed(); err != nil {
			return err
		}
		s.writers.deletesNoticed = true
	}
	s.writers.deleteUntil.Store(time.Now().Add(time.Duration(5+s.random.IntN(11)) * time.Second).UnixNano())
	return nil
}

// awaitDeletesNoticed waits until the relay has published some events, found their rows gone, and taken them off the ledger.
// It wants more than the few that other faults delete, which the relay need not take for a habit.
func (s *strike) awaitDeletesNoticed() error {
	const enough = 50
	return await(s.ctx, "the relay has noticed that rows are deleted", func(ctx context.Context) (noticed bool, err error) {
		sleep(ctx, 300*time.Millisecond) // The query reads the whole ledger.
		err = s.database.pool.QueryRow(ctx, `SELECT count(*) >= $2 FROM (
			SELECT unnest($1::text[]) INTERSECT SELECT unnest(ids) FROM entries EXCEPT SELECT unnest(ids) FROM cdcrelay.ledger) gone`,
			s.writers.deletedIDs(), enough).Scan(&noticed)
		return noticed, err
	})
}

// erase deletes a new row, after a pause in which the relay may or may not send it.
func (s *strike) erase(longestPause int) error {
	tx, err := s.commit(s.anyEvent)
	if err != nil {
		return err
	}
	s.pause(0, longestPause)
	defer s.witness.begin(&s.witness.removals)()
	s.journal.Print("deleting ", tx.events[0].id)
	return await(s.ctx, "the row is deleted", func(ctx context.Context) (bool, error) {
		_, err := s.database.pool.Exec(ctx, s.table.current().deleteSQL(tx.events))
		return true, err
	})
}

func (s *strike) eraseRow() error {
	if err := s.erase(1500); err != nil {
		return err
	}
	return s.awaitCaughtUp()
}

// eraseInGap loses exactly one event, which only Postgres's counters can show.
func (s *strike) eraseInGap() error {
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	s.killRelays()
	return errors.Join(s.erase(0), s.dropSlot(), s.restartRelays(), s.awaitCaughtUp())
}

func (s *strike) cutOffBroker() (heal func()) {
	for _, r := range s.relays {
		r.brokerLink.Refuse()
	}
	return func() {
		for _, r := range s.relays {
			r.brokerLink.Heal()
		}
	}
}

func (s *strike) switchRetention() error {
	const flag = "--retention"
	if age := s.settings.value(flag); age == "" || age == "none" {
		s.settings.set(flag, flag, fmt.Sprint(s.random.IntN(4), "s"))
		s.witness.noteRetention(true)
	} else {
		defer s.witness.noteRetention(false)
		s.settings.set(flag, flag, "none")
	}
	return s.restartRelays()
}

// keepTransactionOpen commits rows long after later ones. It also holds up migrations, and the making of a slot.
func (s *strike) keepTransactionOpen() error {
	tx := s.writers.several(slowKey, 1+s.random.IntN(50))
	tx.linger = time.Duration(1500+s.random.IntN(3500)) * time.Millisecond
	if err := s.writers.execute(s.ctx, tx); err != nil {
		s.journal.Print("another fault ended the long transaction: ", err)
	}
	return nil
}

func (s *strike) lockLedger() error {
	return await(s.ctx, "the ledger is locked", func(ctx context.Context) (bool, error) {
		return true, s.database.whileLocked(ctx, "cdcrelay.ledger", func() error {
			s.pause(1000, 3000)
			return nil
		})
	})
}

// runRelease leaves the recovery to overlap with whatever comes next, a crash of Postgres included.
func (s *strike) runRelease() error {
	err := s.operator.release(func() { s.pause(200, 1500) })
	s.chores.Go(func() { s.check(s.operator.recover()) })
	return err
}

// releaseDeleted is the usual reason for `release`, Kafka being down, with a service that deletes its rows.
func (s *strike) releaseDeleted() error {
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	heal := s.cutOffBroker()
	if _, err := s.commit(s.deletedEvents); err != nil {
		return err
	}
	if err := s.operator.release(heal); err != nil {
		return err
	}
	return s.operator.recover()
}

func (s *strike) runRecover() error { return s.operator.recover() }

// runVerify accepts either answer. The checker holds a pass against what Kafka had then.
func (s *strike) runVerify() error {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	s.operator.verify(ctx, "--wait", fmt.Sprint(s.random.IntN(5), "s"))
	return nil
}
