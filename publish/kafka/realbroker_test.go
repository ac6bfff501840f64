//go:build servers && long

package kafka

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/event"
	"cdcrelay/test/stack"
)

// realKafka is one Apache Kafka broker with the topic orders and a ledger topic. Its tests use the real timeouts.
type realKafka struct {
	*stack.Kafka
	t     *testing.T
	admin *kadm.Client
	id    string
}

func startRealKafka(t *testing.T, options stack.KafkaOptions) *realKafka {
	started, err := stack.StartKafka(options)
	must(t, err)
	t.Cleanup(started.Close)
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(started.Addr()))
	must(t, err)
	t.Cleanup(admin.Close)
	_, err = admin.CreateTopic(t.Context(), 3, 1, nil, orders)
	must(t, err)
	cluster, err := Dial(t.Context(), Options{Brokers: []string{started.Addr()}})
	must(t, err)
	defer cluster.Close()
	must(t, cluster.CreateLedgerTopic(t.Context(), TransactionsOf("relay")))
	must(t, cluster.CheckTransactions(t.Context(), TransactionsOf("relay")))
	return &realKafka{Kafka: started, t: t, admin: admin, id: cluster.ID()}
}

func (k *realKafka) drive(address string, adjustments ...func(*Options, *timing)) *driver {
	d := newDriver(k.t, k.id, []string{address}, adjustments...)
	d.patience = 5 * time.Minute
	return d
}

// drain runs the publisher until it has reported everything, and checks what a read_committed consumer then sees.
func (k *realKafka) drain(d *driver) {
	k.t.Helper()
	start := time.Now()
	d.drain()
	k.t.Logf("%d records acknowledged and %d refused in %s; log:\n%s", len(d.acknowledged), len(d.refused), time.Since(start), &d.log)

	client, err := kgo.NewClient(kgo.SeedBrokers(k.Addr()), kgo.ConsumeTopics(orders), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	must(k.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	var records []*kgo.Record
	for len(records) < len(d.acknowledged) {
		records = append(records, client.PollFetches(ctx).Records()...)
		must(k.t, ctx.Err())
	}
	d.wantOnceInOrder(records)
}

func TestRealBrokerWithARequestLimit(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		k := startRealKafka(t, stack.KafkaOptions{Properties: stack.Settings{"socket.request.max.bytes": "1046528"}})
		d := k.drive(k.Addr(), mode)
		d.addBacklog(6000)
		large := d.add(orders, "large", 2_000_000)
		k.drain(d)
		equal(t, "refusals", len(d.refused), 1)
		d.untilBlamed(event.RequestLimit, "socket.request.max.bytes")
		equal(t, "refused", d.refused[0].Record, large)
		equal(t, "cause", d.refused[0].Fault.Cause, event.TooLarge)
	})
}

func TestRealBrokerBehindASlowLink(t *testing.T) {
	k := startRealKafka(t, stack.KafkaOptions{Links: 1})
	link, release, err := k.LeaseLink(t.Context())
	must(t, err)
	defer release()
	link.Slow(120_000)
	d := k.drive(link.Addr())
	d.addBacklog(6000)
	k.drain(d)
	equal(t, "refusals", len(d.refused), 0)
}

func TestRealBrokerWithALowMessageLimit(t *testing.T) {
	k := startRealKafka(t, stack.KafkaOptions{Properties: stack.Settings{"message.max.bytes": "100000"}})
	d := k.drive(k.Addr(), exactlyOnce)
	d.addBacklog(12_000) // Their topic entries take about 200 KB.
	k.drain(d)
	equal(t, "refusals", len(d.refused), 0)
	equal(t, "fences", d.fences, 1)
}

func TestRealBrokerWithAProducerQuota(t *testing.T) {
	k := startRealKafka(t, stack.KafkaOptions{})
	altered, err := k.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("cdcrelay")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 20 << 10}},
	}})
	must(t, err)
	must(t, altered[0].Err)
	d := k.drive(k.Addr(), exactlyOnce)
	d.addBacklog(3000) // The first request alone earns a pause that is longer than a transaction may last.
	k.drain(d)
	equal(t, "fences", d.fences, 1)
	contains(t, d.log.String(), "throttles the relay")
}

func TestRealBrokerCommitsARecordThatTakesLongerThanATransactionUsuallyMay(t *testing.T) {
	t.Parallel()
	k := startRealKafka(t, stack.KafkaOptions{Links: 1, Properties: stack.Settings{"transaction.abort.timed.out.transaction.cleanup.interval.ms": "200"}})
	link, release, err := k.LeaseLink(t.Context())
	must(t, err)
	defer release()
	// All times are a tenth of the real ones. The record takes 8 seconds, and a transaction usually may take 6.
	d := k.drive(link.Addr(), exactlyOnce, func(_ *Options, timing *timing) {
		timing.read, timing.transaction, timing.transactionTimeout = time.Second, 3*time.Second, 6*time.Second
	})
	d.add(orders, "a", 1)
	d.drain()
	link.Slow(100_000)
	d.add(orders, "large", 800_000)
	k.drain(d)
	equal(t, "refusals", len(d.refused), 0)

	link.Heal()
	d.until("the usual timeout", func() bool {
		if len(d.open) == 0 {
			d.add(orders, "large", 1)
			d.Send()
		}
		return d.inner.txn.timeout == 6*time.Second
	})
}

func TestRealBrokerThatClosesIdleConnections(t *testing.T) {
	t.Parallel()
	k := startRealKafka(t, stack.KafkaOptions{Properties: stack.Settings{"connections.max.idle.ms": "2000"}})
	d := k.drive(k.Addr(), exactlyOnce)
	d.add(orders, "a", 1)
	d.drain()
	fences, warnings := d.fences, d.log.count("WARN")
	time.Sleep(5 * time.Second) // This is the idle time.
	d.add(orders, "a", 1)
	k.drain(d)
	equal(t, "new producer epochs", d.fences-fences, 0)
	equal(t, "new warnings", d.log.count("WARN")-warnings, 0)
}

func TestRealBrokerAnswersAProduceRequestWithoutRecords(t *testing.T) {
	t.Parallel()
	k := startRealKafka(t, stack.KafkaOptions{})
	for _, transactions := range []*Transactions{nil, TransactionsOf("relay")} {
		s, err := Options{Brokers: []string{k.Addr()}, Transactions: transactions}.check(defaultTiming)
		must(t, err)
		conn, err := connect(t.Context(), s, k.Addr())
		must(t, err)
		equal(t, "answered", conn.answersProduce(t.Context()), true)
		conn.close()
	}
}

func TestRealBrokerTakesRecordsSoonAfterItsQuotaIsDeleted(t *testing.T) {
	k := startRealKafka(t, stack.KafkaOptions{})
	d := k.drive(k.Addr(), exactlyOnce, func(_ *Options, timing *timing) { timing.longestPause = 3 * time.Second })
	d.patience = time.Minute
	must(t, stack.SetProducerQuota(t.Context(), k.admin, "cdcrelay", 2048))
	// Each of these records earns a pause of over six minutes, once the broker has learnt of the quota.
	for d.log.count("throttles the relay") == 0 {
		d.add(orders, "a", 800_000)
		d.drain()
	}
	d.add(orders, "a", 1)
	d.drain()
	must(t, stack.SetProducerQuota(t.Context(), k.admin, "cdcrelay", 0))
	d.addBacklog(1000)
	k.drain(d)
	equal(t, "fences", d.fences, 1)

	probing, err := connect(t.Context(), d.inner.settings, k.Addr())
	must(t, err)
	defer probing.close()
	_, err = probing.metadata(t.Context(), "", noTopics, false) // A probe needs a connection that is up.
	must(t, err)
	must(t, probing.sendProbe(maxRequestBytes, patience))
}
