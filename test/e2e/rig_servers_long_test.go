//go:build servers && long

package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestHarnessClusterOutlivesABroker(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Kafka: StartKafka(t, stack.KafkaOptions{Brokers: 3, Links: 1}), KafkaLink: true})
	topic := r.CreateTopic("order", 3, nil)
	producer, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(r.KafkaLink.Addr(), ",")...))
	Must(t, err)
	defer producer.Close()

	r.Kafka.Brokers[0].Kill()
	var want []Expected
	for i := range 20 {
		id := strconv.Itoa(i)
		Must(t, producer.ProduceSync(t.Context(), recordOf(id, topic, id, "x")).FirstErr())
		want = append(want, Expected{ID: id, Topic: topic, Key: id})
	}
	Must(t, r.Kafka.Brokers[0].Start())

	r.Delivered(want)
}

func TestHarnessStandbyCopiesAFailoverSlot(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})})
	standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Synchronous: true})
	r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput', failover => true)`, r.Slot)
	Must(t, standby.AwaitSyncedSlot(r.Slot))

	r.Postgres.StopImmediate()
	Must(t, standby.Promote())
	r.UsePostgres(standby)

	if r.ConfirmedLSN() == 0 {
		t.Error("the promoted standby's slot has no position")
	}
}
