//go:build servers && long

package e2e

import (
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestAlertsFireOnARealPrometheusAsShipped(t *testing.T) {
	t.Parallel()
	wantAlertsToFire(t, deployFile(t, "prometheus/rules.yml"), 2*time.Minute+Patience)
}

func TestMetricsNameAStandbyThatHoldsTheStreamBack(t *testing.T) {
	t.Parallel()
	r, standby := NewWithStandby(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	r.Env["CDCRELAY_DATABASE_URL"] = r.Postgres.URL(r.Name)
	relay := r.StartListening()
	relay.WaitMetric(1, "active")

	standby.StopImmediate()
	r.Exec(`SET synchronous_commit = local; INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Tested', '1')`)
	relay.WaitMetric(1, "waiting", `on="standby"`)
	Eventually(t, "the lag shows, though no event arrives", func() bool {
		return relay.Metric("lag_seconds") > 5 && relay.Metric("unsettled_events") == 0
	})
}

func TestMetricsCostAnIdleRelayUnderAHundredthOfACoreAndNoWAL(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "off"}}), PlainBinary: true})
	r.MustRun("init")
	relay := r.StartListening()
	r.Insert("order", "a", `1`)
	r.WaitPublished(1)
	// Postgres logs its running transactions up to 15 s after the last write.
	last, since := r.CurrentLSN(), time.Now()
	Eventually(t, "the database has come to rest", func() bool {
		if now := r.CurrentLSN(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 20*time.Second
	})

	cpuSeconds := func() float64 {
		_, page, err := Fetch(t, http.MethodGet, "http://"+relay.Address+"/metrics")
		Must(t, err)
		seconds, err := strconv.ParseFloat(regexp.MustCompile(`\nprocess_cpu_seconds_total (\S+)`).FindStringSubmatch(page)[1], 64)
		Must(t, err)
		return seconds
	}
	before, began := cpuSeconds(), time.Now()
	for range 6 {
		time.Sleep(5 * time.Second)
		if lag := relay.Metric("lag_seconds"); lag != 0 {
			t.Errorf("an idle relay is %g s behind", lag)
		}
	}
	share, written := (cpuSeconds()-before)/time.Since(began).Seconds(), r.CurrentLSN()-last
	t.Logf("%.2f%% of a core, %d bytes of WAL, %d MiB at the peak", 100*share, written, relay.PeakRSS()>>20)
	if share >= 0.01 || written > 0 {
		t.Error("the relay is not idle")
	}
}
