//go:build servers && long

package e2e

import (
	"fmt"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestRelayCarriesOnFromAFailoverSlot(t *testing.T) {
	t.Parallel()
	r, standby := NewWithStandby(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	relay := r.StartRelay()
	writer := r.StartSteadyWriter("order", 7)
	Must(t, standby.AwaitSyncedSlot(r.Slot))
	writer.Stop()

	promoteUnderLoad(r, standby, relay)

	if recoveries := relay.Logs("recovering"); len(recoveries) > 0 {
		t.Errorf("the relay found a gap: %v", recoveries)
	}
}

func TestSlotWaitsUntilTheStandbyHasTheLedgersWrite(t *testing.T) {
	t.Parallel()
	r, standby := NewWithStandby(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	r.Env["CDCRELAY_DATABASE_URL"] = r.Postgres.URL(r.Name)
	r.StartRelay()
	r.Insert("order", "a", `1`)
	r.WaitPublished(1)

	// The lock delays the ledger's write until the standby, which has the event, is gone.
	blocker, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = blocker.Exec(t.Context(), `LOCK cdcrelay.ledger IN SHARE MODE`)
	Must(t, err)
	id := r.Insert("order", "a", `2`)
	r.WaitRecords(2)
	standby.StopImmediate()
	Must(t, blocker.Rollback(t.Context()))
	Eventually(t, "the ledger lists the event", func() bool {
		return Value[bool](r, `SELECT EXISTS (SELECT FROM cdcrelay.ledger WHERE $1 = ANY (ids))`, id)
	})
	position := Value[string](r, `SELECT max(max_lsn)::text FROM cdcrelay.ledger`)
	passed := func() bool {
		return Value[bool](r, `SELECT $1::pg_lsn > $2::pg_lsn`, r.ConfirmedLSN().String(), position)
	}

	Throughout(t, 4*time.Second, "the slot stays below the event", func() bool { return !passed() })
	Must(t, standby.Start())
	Eventually(t, "the slot passes the event", passed)
}

// The steps share one cluster, and each leaves all its brokers running.
func TestOnThreeBrokers(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{Brokers: 3, Links: 1})
	for _, step := range []struct {
		name string
		run  func(*Rig)
	}{
		{"risky topic settings are reported", reportsEachRiskySetting},
		{"one key keeps its order through broker faults", keepsOrderThroughBrokerFaults},
		{"nothing is confirmed that only the leader has", waitsForFollowers},
	} {
		t.Run(step.name, func(t *testing.T) {
			r := New(t, Options{Kafka: kafka, KafkaLink: true})
			r.MustRun("init")
			step.run(r)
		})
	}
}

func reportsEachRiskySetting(r *Rig) {
	r.CreateTopic("sound", 1, nil)
	want := map[any]string{
		"min.insync.replicas=1":               r.CreateTopic("lax", 1, map[string]string{"min.insync.replicas": "1"}),
		"unclean.leader.election.enable=true": r.CreateTopic("unclean", 1, map[string]string{"unclean.leader.election.enable": "true"}),
	}
	const warning = "Kafka can lose acknowledged events"
	relay := r.StartRelay()
	relay.WaitLogCount(warning, len(want))
	for _, line := range relay.Logs(warning) {
		if fmt.Sprint(line["topics"]) != "["+want[line["setting"]]+"]" {
			r.T.Errorf("logged %v, want %v", line, want)
		}
	}
}

// leaderInSync waits until all three replicas of the topic's one partition are in sync.
func leaderInSync(r *Rig, topic string) (leader *stack.Broker) {
	r.T.Helper()
	Eventually(r.T, "all replicas are in sync", func() bool {
		topics, err := r.Admin.ListTopics(r.T.Context(), topic)
		partition := topics[topic].Partitions[0]
		if err != nil || len(partition.ISR) < 3 || partition.Leader < 0 {
			return false
		}
		leader = r.Kafka.Brokers[partition.Leader]
		return true
	})
	return leader
}

func keepsOrderThroughBrokerFaults(r *Rig) {
	topic := r.CreateTopic("order", 1, nil)
	r.StartRelay()
	writer := r.StartSteadyWriter("order", 1)
	burst := func() {
		writer.Stop()
		r.InsertMany(Load{Rows: 2000, PerTransaction: 50})
		writer = r.StartSteadyWriter("order", 1)
	}
	writer.WaitFlowing(r)

	for _, fault := range []func(){r.KafkaLink.Reset, r.KafkaLink.LoseResponses} {
		burst()
		fault()
		burst()
		r.KafkaLink.Heal()
		writer.WaitFlowing(r)
	}

	leader := leaderInSync(r, topic)
	leader.Kill()
	burst()
	writer.WaitFlowing(r)
	Must(r.T, leader.Start())
	leaderInSync(r, topic)

	for _, broker := range r.Kafka.Brokers {
		broker.Pause()
	}
	burst()
	Throughout(r.T, 5*time.Second, "nothing is parked without a leader", func() bool { return r.Parked() == 0 })
	for _, broker := range r.Kafka.Brokers {
		broker.Resume()
	}
	writer.WaitFlowing(r)
	writer.Stop()
	r.AllowDuplicates("a new leader may not know which records it already has")
	r.T.Logf("%d duplicates", r.Complete())
}

func waitsForFollowers(r *Rig) {
	topic := r.CreateTopic("order", 1, nil)
	r.StartRelay()
	r.Insert("order", "a", `1`)
	r.WaitConfirmed(r.CurrentLSN())
	leader := leaderInSync(r, topic)
	followers := func(do func(*stack.Broker)) {
		for _, broker := range r.Kafka.Brokers {
			if broker != leader {
				do(broker)
			}
		}
	}

	followers((*stack.Broker).Pause)
	id := r.Insert("order", "a", `2`)
	committed := r.CurrentLSN()
	Throughout(r.T, 4*time.Second, "the event is neither recorded nor confirmed", func() bool {
		return r.ConfirmedLSN() < committed && !Value[bool](r, `SELECT EXISTS (SELECT FROM cdcrelay.ledger WHERE $1 = ANY (ids))`, id)
	})
	leader.Kill()
	followers((*stack.Broker).Resume)
	Must(r.T, leader.Start())

	r.Insert("order", "a", `3`)
	r.AllowDuplicates("the leader died with a record that it had not acknowledged")
	r.Complete()
}
