//go:build servers

package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/test/chaos/checker"
)

const (
	spoolAboveFlag = "--spool-above"
	// spoolAtOnce is less WAL than the slot ever holds, so the relay spools whenever Kafka keeps it waiting.
	spoolAtOnce = "1kB"
	// spoolLanes are those of a fault that takes Kafka away from the relays and the operator, and has events spooled.
	spoolLanes = deliveryLanes | commandLane
)

// These faults strike while Kafka is away, and the spool has events that the slot has passed.
var (
	switchSpooling  = fault{"switch early spooling on or off", relayLane, 1, (*strike).switchSpooling}
	spoolAndKill    = fault{"spool, then kill or replace the relay", spoolLanes, 2, (*strike).spoolAndKill}
	spoolAndPromote = fault{"spool, then crash Postgres or promote", spoolLanes, 1, (*strike).spoolAndPromote}
	spoolAndMigrate = fault{"spool, then change a column", spoolLanes | tableLane, 1, (*strike).spoolAndMigrate}
	spoolAndRecover = fault{"spool, then lose the slot and recover", spoolLanes | tableLane, 1, (*strike).spoolAndRecover}

	spoolFaults = []fault{switchSpooling, spoolAndKill, spoolAndPromote, spoolAndMigrate, spoolAndRecover}
)

// switchSpooling lets any other fault that stalls delivery for a few seconds lead to spooling.
func (s *strike) switchSpooling() error {
	value := spoolAtOnce
	if s.settings.value(spoolAboveFlag) == spoolAtOnce {
		value = "auto"
	}
	s.settings.set(spoolAboveFlag, spoolAboveFlag, value)
	return s.restartRelays()
}

func (s *strike) spoolAndKill() error {
	if err := s.whileSpooled(s.killRelay, s.replaceRelay); err != nil {
		return err
	}
	// A second kill may come while the spool is being published.
	if s.pause(0, 1000); s.random.IntN(2) == 0 {
		return s.witness.active().killAndRestart()
	}
	return s.awaitResumed()
}

// replaceRelay wakes a frozen relay once the other has its place. Unlike freezeAndEvict, it needs no Kafka.
func (s *strike) replaceRelay() error {
	defer s.freeze()()
	if err := s.evict(); err != nil {
		return err
	}
	return s.awaitTakeover()
}

func (s *strike) spoolAndPromote() error {
	return s.whileSpooled(s.crashPostgres, s.promote, s.promoteLagging)
}

func (s *strike) spoolAndMigrate() error {
	if s.severalTables {
		return s.whileSpooled(s.replaceTenant, s.retypeColumn)
	}
	return s.whileSpooled(s.addColumn, s.renameColumn, s.retypeColumn)
}

// spoolAndRecover lets no other `recover` be under way, which would keep `release` waiting for as long as Kafka is away.
// Chores run that command, and so do the faults of the table lane.
func (s *strike) spoolAndRecover() error {
	s.chores.Wait()
	if err := s.whileSpooled(s.dropSlot, func() error { return s.operator.release(func() {}) }); err != nil {
		return err
	}
	return s.operator.recover()
}

// whileSpooled takes Kafka away, waits until the slot has passed spooled events, does one of some things, and brings
// Kafka back. Half of the time, the rows of some of those events are gone.
func (s *strike) whileSpooled(choices ...func() error) error {
	if err := s.awaitCaughtUp(); err != nil {
		return err
	}
	defer s.healBrokerLinks()
	refuse := s.random.IntN(2) == 0
	for _, link := range s.brokerLinks() {
		if refuse {
			link.Refuse()
		} else {
			link.Hold()
		}
	}
	draw := s.anyEvent
	if s.random.IntN(2) == 0 {
		draw = s.deletedEvents
	}
	if _, err := s.commit(draw); err != nil {
		return err
	}
	committed := time.Now()
	if err := s.startSpooling(); err != nil {
		return err
	}
	err := await(s.ctx, "the slot has passed spooled events", func(context.Context) (bool, error) { return s.witness.slotPassed(committed), nil })
	if err != nil {
		return err
	}
	s.target = s.witness.active()
	err = choices[s.random.IntN(len(choices))]()
	s.pause(0, 1000)
	return err
}

// startSpooling leaves it to --spool-above, asks the running relay, or spools with no relay and starts them without Kafka.
func (s *strike) startSpooling() error {
	if s.settings.value(spoolAboveFlag) == spoolAtOnce {
		return nil
	}
	// The witness can tell that the slot has passed a commit only from a position that it sampled afterwards.
	s.witness.notePosition(s.ctx)
	spool := func() error {
		return await(s.ctx, "spool succeeds", func(ctx context.Context) (bool, error) { return true, s.operator.command(ctx, "spool").err })
	}
	if s.random.IntN(2) == 0 {
		return spool()
	}
	s.killRelays()
	return errors.Join(spool(), s.restartRelays())
}

// lookBehindSlot records where the events are kept that a slot at this position has passed. The query has one snapshot,
// which is later than the look at the slot, so an event that moves from the spool to the ledger is in one or the other.
func (w *witness) lookBehindSlot(ctx context.Context, confirmed int64) {
	look := checker.SlotLook{At: time.Now(), Passed: w.answeredBelow(confirmed)}
	var known bool
	w.record(func() { known = len(w.slotLooks) > 0 && w.slotLooks[len(w.slotLooks)-1].Passed.Equal(look.Passed) })
	if known {
		return
	}
	var newest struct {
		seq *int64
		at  *time.Time
	}
	err := w.world.database.pool.QueryRow(ctx, `
		SELECT ARRAY(SELECT unnest(ids) FROM cdcrelay.spool), ARRAY(SELECT event_id FROM cdcrelay.dead_letters), seq, recorded_at
		FROM cdcrelay.head LEFT JOIN (SELECT seq, recorded_at FROM entries ORDER BY seq DESC LIMIT 1) newest ON true
		WHERE state = 'ready' AND greatest(confirmable, spool_reached) >= '0/0'::pg_lsn + $1::bigint`, confirmed).
		Scan(&look.Spooled, &look.Parked, &newest.seq, &newest.at)
	if err != nil {
		// Postgres is down, or is no longer the one that had the slot.
		if !errors.Is(err, pgx.ErrNoRows) {
			w.world.journal.Print("cannot read the spool: ", err)
		}
		return
	}
	if newest.seq != nil {
		look.Newest = checker.EntryID{Seq: *newest.seq, RecordedAt: *newest.at}
	}
	w.record(func() { w.slotLooks = append(w.slotLooks, look) })
}

// slotPassed reports whether the slot has been seen ahead of what is settled, and past every commit before a moment.
func (w *witness) slotPassed(moment time.Time) (passed bool) {
	w.record(func() { passed = len(w.slotLooks) > 0 && w.slotLooks[len(w.slotLooks)-1].Passed.After(moment) })
	return passed
}
