//go:build servers

package e2e

import (
	"math"
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func TestMetricsFollowEventsOnTheActiveInstanceAndTheStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	active := startListening(r)
	active.waitMetric(1, "active", `database="`+r.Name+`"`, `slot="`+r.Slot+`"`)
	standby := startListening(r)
	standby.waitMetric(1, "state", `state="standby"`)
	standby.wantHealthy(true)

	r.InsertMany(Load{Rows: 50, Keys: 5})
	bad := dlqInsertBadHeaders(r, "order", "bad")
	active.waitMetric(50, "events_published_total")
	active.waitMetric(50, "commit_to_ack_seconds_count")
	active.waitMetric(1, "events_parked_total")
	standby.waitMetric(1, "dead_letters")
	r.MustRun("dlq", "discard", "--yes", bad)
	active.waitMetric(1, "events_discarded_total")

	r.KafkaLink.Hold()
	r.Insert("order", "a", `{}`)
	r.Noise(2)
	active.waitMetric(1, "waiting", `on="kafka"`)
	Eventually(t, "both instances show the backlog", func() bool {
		return active.metric("oldest_unsettled_age_seconds") > 2 && active.metric("lag_seconds") > 2 && active.metric("unsettled_events") == 1 &&
			standby.metric("slot_lag_bytes") > 1<<20 && standby.metric("slot_retained_wal_bytes") > 1<<20
	})
	active.wantHealthy(true)

	r.KafkaLink.Heal()
	active.waitMetric(0, "oldest_unsettled_age_seconds")
	active.waitMetric(0, "waiting", `on="kafka"`)
	active.waitMetric(0, "lag_seconds")
	active.Stop()
	standby.waitMetric(1, "active")
}

func TestMetricsOfADeadPostgresLinkVanishRatherThanReadZero(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PostgresLink: true})
	r.MustRun("init")
	relay := startListening(r)
	relay.waitMetric(1, "active")
	relay.waitMetric(1, "database_up")

	r.PostgresLink.Hold()
	const promised, scrapeTime = 15 * time.Second, time.Second
	Within(t, promised+scrapeTime, "the lag is left out", func() bool { return math.IsNaN(relay.metric("slot_lag_bytes")) })
	relay.waitMetric(0, "database_up")
	r.PostgresLink.Refuse()
	relay.waitMetric(1, "state", `state="connecting"`)
	relay.wantHealthy(false)

	r.PostgresLink.Heal()
	relay.waitMetric(1, "database_up")
	relay.waitMetric(1, "active")
	relay.wantHealthy(true)
}

func TestMetricsNameALockedLedger(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := startListening(r)
	relay.waitMetric(1, "active")
	blocker, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = blocker.Exec(t.Context(), `LOCK cdcrelay.ledger IN SHARE MODE`)
	Must(t, err)
	r.Insert("order", "a", `{}`)
	relay.waitMetric(1, "waiting", `on="ledger"`)
	Must(t, blocker.Rollback(t.Context()))
	relay.waitMetric(0, "waiting", `on="ledger"`)
}
