//go:build servers

package chaos

import (
	"context"
	"errors"

	"cdcrelay/test/stack"
)

// These faults leave every process running and every connection open, and yet slow delivery down or stop it. A relay
// that handles one badly stays stuck, so each ends by waiting for delivery, with no new fault to restart the relay.
var (
	throttle    = fault{"throttle the relay with a producer quota", quotaLane, 2, (*strike).throttle}
	fenceBroker = fault{"fence a broker", brokerLane, 1, (*strike).fenceBroker}
	fillDisk    = fault{"fill the ledger's disk", diskLane, 2, (*strike).fillDisk}

	limitFaults = []fault{
		throttle, fenceBroker, fillDisk,
		thenResume(brokerLinkFault("slow", 2, slowLink)), thenResume(databaseLinkFault("slow", 1, slowLink)),
	}
)

// fullDiskSQL stands in for a full disk, which only a privileged user could mount. While the table full_disk has a row,
// every insert into the relay's tables fails with Postgres's own error code for that. Updates of the head go on, as they
// would within its page. The sequence counts the failures, because a sequence is not rolled back.
const fullDiskSQL = `
	CREATE TABLE full_disk ();
	CREATE SEQUENCE refused_writes;
	CREATE FUNCTION refuse_if_full() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF EXISTS (SELECT FROM public.full_disk) THEN
			PERFORM nextval('public.refused_writes');
			RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
		END IF;
		RETURN NEW;
	END $$;
	DO $$ DECLARE name regclass; BEGIN
		FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'cdcrelay'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition LOOP
			EXECUTE format('CREATE TRIGGER refuse_if_full BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION refuse_if_full()', name);
		END LOOP;
	END $$;`

// thenResume makes a fault end with awaitResumed.
func thenResume(f fault) fault {
	inflict := f.inflict
	f.inflict = func(s *strike) error {
		if err := inflict(s); err != nil {
			return err
		}
		return s.awaitResumed()
	}
	return f
}

// slowLink leaves less bandwidth than the writers' events need.
func slowLink(s *strike, link *stack.Proxy) {
	link.Slow((2 + s.random.IntN(40)) << 10)
	s.pause(1500, 5000)
	link.Heal()
}

// throttle gives each broker a quota of about half of what the writers need.
func (s *strike) throttle() error {
	setQuota := func(bytesPerSecond int) error {
		return await(s.ctx, "the quota is changed", func(ctx context.Context) (bool, error) {
			return true, stack.SetProducerQuota(ctx, s.topics.admin, "cdcrelay", bytesPerSecond)
		})
	}
	if err := setQuota(60 << 10 / len(s.topics.kafka.Brokers)); err != nil {
		return err
	}
	s.pause(3000, 6000)
	if err := setQuota(0); err != nil {
		return err
	}
	return s.awaitResumed()
}

// fenceBroker lets the controller give a broker's partitions away, while that broker still claims to lead them.
func (s *strike) fenceBroker() error {
	broker := s.anyBroker()
	trustAgain := s.topics.distrustEnds()
	err := broker.Fence()
	s.pause(500, 5000)
	err = errors.Join(err, broker.Unfence())
	trustAgain()
	if err != nil {
		return err
	}
	return s.awaitResumed()
}

func (s *strike) fillDisk() error {
	if err := s.awaitExec("the disk is full", "ALTER SEQUENCE refused_writes RESTART; INSERT INTO full_disk DEFAULT VALUES"); err != nil {
		return err
	}
	if err := s.awaitQuery("a write of the relay has failed", "SELECT is_called FROM refused_writes"); err != nil {
		return err
	}
	s.pause(500, 4000)
	if err := s.awaitExec("the disk has room", "DELETE FROM full_disk"); err != nil {
		return err
	}
	return s.awaitResumed()
}
