//go:build servers

package e2e

import (
	"math"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestMetricsFollowEventsOnTheActiveInstanceAndTheStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	active := r.StartListening()
	active.WaitMetric(1, "active", `database="`+r.Name+`"`, `slot="`+r.Slot+`"`)
	standby := r.StartListening()
	standby.WaitMetric(1, "state", `state="standby"`)
	standby.WantHealthy(true)

	r.InsertMany(Load{Rows: 50, Keys: 5})
	bad := r.InsertBadHeaders("order", "bad")
	active.WaitMetric(50, "events_published_total")
	active.WaitMetric(50, "commit_to_ack_seconds_count")
	active.WaitMetric(1, "events_parked_total")
	standby.WaitMetric(1, "dead_letters")
	r.MustRun("dlq", "discard", "--yes", bad)
	active.WaitMetric(1, "events_discarded_total")

	r.KafkaLink.Hold()
	r.Insert("order", "a", `{}`)
	r.Noise(2)
	active.WaitMetric(1, "waiting", `on="kafka"`)
	Eventually(t, "both instances show the backlog", func() bool {
		return active.Metric("oldest_unsettled_age_seconds") > 2 && active.Metric("lag_seconds") > 2 && active.Metric("unsettled_events") == 1 &&
			standby.Metric("slot_lag_bytes") > 1<<20 && standby.Metric("slot_retained_wal_bytes") > 1<<20
	})
	active.WantHealthy(true)

	r.KafkaLink.Heal()
	active.WaitMetric(0, "oldest_unsettled_age_seconds")
	active.WaitMetric(0, "waiting", `on="kafka"`)
	active.WaitMetric(0, "lag_seconds")
	active.Stop()
	standby.WaitMetric(1, "active")
}

func TestMetricsOfADeadPostgresLinkVanishRatherThanReadZero(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PostgresLink: true})
	r.MustRun("init")
	relay := r.StartListening()
	relay.WaitMetric(1, "active")
	relay.WaitMetric(1, "database_up")

	r.PostgresLink.Hold()
	const promised, scrapeTime = 15 * time.Second, time.Second
	Within(t, promised+scrapeTime, "the lag is left out", func() bool { return math.IsNaN(relay.Metric("slot_lag_bytes")) })
	relay.WaitMetric(0, "database_up")
	r.PostgresLink.Refuse()
	relay.WaitMetric(1, "state", `state="connecting"`)
	relay.WantHealthy(false)

	r.PostgresLink.Heal()
	relay.WaitMetric(1, "database_up")
	relay.WaitMetric(1, "active")
	relay.WantHealthy(true)
}

func TestMetricsNameALockedLedger(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartListening()
	relay.WaitMetric(1, "active")
	blocker, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = blocker.Exec(t.Context(), `LOCK cdcrelay.ledger IN SHARE MODE`)
	Must(t, err)
	r.Insert("order", "a", `{}`)
	relay.WaitMetric(1, "waiting", `on="ledger"`)
	Must(t, blocker.Rollback(t.Context()))
	relay.WaitMetric(0, "waiting", `on="ledger"`)
}
