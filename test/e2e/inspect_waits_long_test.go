//go:build servers && long

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestSlowLinkIsNamedEverywhere(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	r.InsertMany(Load{Rows: 12_000, Keys: 50, Padding: 1000})
	r.KafkaLink.Slow(120_000)
	wantCauseEverywhere(r, r.StartListening(), "kafka", event.SlowLink)
	r.KafkaLink.Heal()
	r.Complete()
}

func TestQuotaAndMissingTopicAreNamedEverywhere(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Kafka: startKafkaWithoutTopicCreation(t)})
	r.MustRun("init")
	lookalike := r.CreateTopic("order_paid", 1, nil)
	relay := r.StartListening()
	r.Insert("order.paid", "a", `{}`)
	Eventually(t, "status names the lookalike", func() bool {
		return strings.Contains(waitCause(r, relay, "topic", event.WaitCause(event.TopicMissing)).Fix, lookalike)
	})
	_, err := r.Admin.DeleteTopic(t.Context(), lookalike)
	Must(t, err)
	r.CreateTopic("order.paid", 1, nil)
	r.Complete()

	setQuota := func(op kadm.AlterClientQuotaOp) {
		op.Key = "producer_byte_rate"
		altered, err := r.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("cdcrelay")}}, Ops: []kadm.AlterClientQuotaOp{op},
		}})
		Must(t, err)
		Must(t, altered[0].Err)
	}
	setQuota(kadm.AlterClientQuotaOp{Value: 100 << 10})
	r.InsertMany(Load{Rows: 10_000, AggregateType: "order.paid", Keys: 50, Padding: 1000})
	wantCauseEverywhere(r, relay, "kafka", event.Quota)
	setQuota(kadm.AlterClientQuotaOp{Remove: true})
	r.Complete()
	r.WaitStatus(inspect.Healthy, "")
}

func TestTooFewReplicasAreNamedEverywhere(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{Brokers: 2})
	r := New(t, Options{Kafka: kafka})
	r.MustRun("init")
	relay := r.StartListening()
	r.Insert("order", "a", `{}`)
	r.WaitPublished(1)
	kafka.Brokers[1].Kill()
	r.Insert("order", "a", `{}`)
	wantCauseEverywhere(r, relay, "kafka", event.TooFewReplicas)
	r.WantFinding("partitions", inspect.Failure, "min.insync.replicas")
	Must(t, kafka.Brokers[1].Start())
	r.Complete()
	r.WaitCheckPasses("partitions")
}
