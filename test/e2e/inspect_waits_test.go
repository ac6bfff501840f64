//go:build servers

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// wantCauseEverywhere waits until the metrics, `status`, the log and `doctor` all name the cause of a wait.
func wantCauseEverywhere(r *Rig, relay ListeningRelay, on string, cause event.WaitCause) inspect.Wait {
	r.T.Helper()
	wait := waitCause(r, relay, on, cause)
	relay.WaitOutput("the log names "+string(cause), func() bool {
		return slices.ContainsFunc(relay.Logs("delivery is waiting"), func(line LogLine) bool { return line["cause"] == string(cause) && line["fix"] == wait.Fix })
	})
	Eventually(r.T, "doctor names "+string(cause), func() bool {
		return slices.ContainsFunc(r.DoctorFindings("--brokers", ""), func(f inspect.Finding) bool { return f.Check == "delivery" && f.Fix == wait.Fix })
	})
	return wait
}

func TestUnreachableKafkaIsNamedEverywhere(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	r.KafkaLink.Refuse()
	relay := r.StartListening()
	r.Insert("order", "a", `{}`)
	wantCauseEverywhere(r, relay, "kafka", event.Unreachable)
	r.KafkaLink.Heal()
	r.Complete()
	r.WaitStatus(inspect.Healthy, "")
	relay.WaitMetric(0, "waiting", `on="kafka"`)
}

func TestMetricsNameALockThatALedgerWriteWaitsFor(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	relay := r.StartListening()
	relay.WaitLog("streaming")
	_, resume := r.PauseLedgerEntries(0)
	r.Insert("order", "a", `{}`)
	waitCause(r, relay, "ledger", event.LedgerLocked)
	resume()
	r.Complete()
}

func TestMetricsCountEventsByTopic(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartListening()
	r.InsertMany(Load{Rows: 3})
	r.InsertMany(Load{Rows: 2, AggregateType: "payment"})
	r.InsertBadHeaders("payment", "bad")
	r.Insert("not a topic", "a", `{}`)
	label := func(aggregateType string) string { return `topic="` + r.Topic(aggregateType) + `"` }
	relay.WaitMetric(3, "topic_events_published_total", label("order"))
	relay.WaitMetric(2, "topic_events_published_total", label("payment"))
	relay.WaitMetric(1, "topic_events_parked_total", label("payment"))
	relay.WaitMetric(1, "topic_events_parked_total", `topic="(other)"`)
}

func TestDurabilityWarningsLeaveOutTheTopicsOfOtherRelays(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.CreateTopic("another", 1, nil)
	if topics := fmt.Sprint(r.StartRelay().WaitLog("Kafka can lose acknowledged events")["topics"]); topics != "["+r.Topic("order")+"]" {
		t.Errorf("the log names %s", topics)
	}
	if finding := r.WantFinding("durability", inspect.Warning, r.Topic("order")); strings.Contains(finding.What, "another") {
		t.Errorf("doctor says %s", finding.What)
	}
}

func TestDoctorNamesTheLookalikeOfAMissingTopic(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	lookalike := r.CreateTopic("order_paid", 1, nil)
	r.Insert("order.paid", "a", `{}`)
	if fix := r.WantFinding("topics", inspect.Failure, "cannot be made").Fix; !strings.Contains(fix, lookalike) || strings.Contains(fix, "--create") {
		t.Errorf("the fix is %s", fix)
	}
}
