package main

import (
	"fmt"
	"math"
)

const (
	promisedTransaction = 1_000_000
	promisedTopics      = 1000
	promisedTables      = 1000
	// memoryLimit is what the manual promises, and memoryGoal what a plain drain aims for. Both are in MiB.
	memoryLimit, memoryGoal = 64, 48
)

type comparison string

const (
	atLeast comparison = "at least"
	atMost  comparison = "at most"
	under   comparison = "under"
)

// target compares a figure with a bound. NaN means that something it needs did not run.
type target struct {
	title string
	value float64
	must  comparison
	bound float64
	unit  string
}

func (t target) verdict() string {
	switch {
	case math.IsNaN(t.value):
		return "not measured"
	case t.must == atLeast && t.value >= t.bound, t.must == atMost && t.value <= t.bound, t.must == under && t.value < t.bound:
		return "met"
	}
	return "**missed**"
}

// targets are ratios of medians. Absolute limits must hold in the worst run.
func (r results) targets(opts options) []target {
	of := func(w *workload, c *contender, m measure) summary { return r[w.name].summarize(c, m) }
	ratio := func(w *workload, m measure, rival *contender) float64 {
		return of(w, cdcrelay, m).median / of(w, rival, m).median
	}
	worst := func(w *workload, m measure) float64 { return of(w, cdcrelay, m).high }
	growth := func(m measure) float64 { return of(tenfold, cdcrelay, m).median / of(drainSingle, cdcrelay, m).median }
	// A smaller trial says nothing about the promised size.
	memoryAt := func(w *workload, size, promised int) float64 {
		if size < promised {
			return math.NaN()
		}
		return worst(w, peakMemory)
	}
	// Nor does a delay, if the writers could not keep to their rate.
	delay := func(m measure) float64 {
		if min(of(steady, cdcrelay, rate).median, of(steady, debeziumLatency, rate).median) < 0.95*steadyRate {
			return math.NaN()
		}
		return ratio(steady, m, debeziumLatency)
	}
	rates := func(w *workload, c, rival *contender) float64 {
		return of(w, c, rate).median / of(w, rival, rate).median
	}
	tablesRate := of(manyTables, cdcrelay, rate).median / of(drainSingle, cdcrelay, rate).median
	if opts.tableCount < promisedTables {
		tablesRate = math.NaN()
	}
	const times, mebibytes = "×", " MiB"
	return []target{
		{"One row per transaction: rate against Debezium tuned for throughput", ratio(drainSingle, rate, debeziumThroughput), atLeast, 2, times},
		{"One row per transaction: rate against pg_recvlogical", ratio(drainSingle, rate, recvlogical), atLeast, 1.5, times},
		{"1,000 rows per transaction: rate against Debezium tuned for throughput", ratio(drainBulk, rate, debeziumThroughput), atLeast, 2.5, times},
		{"1,000 rows per transaction: rate against pg_recvlogical", ratio(drainBulk, rate, recvlogical), atLeast, 0.8, times},
		{"TLS: rate against Debezium tuned for throughput", rates(overTLS, relayTLS, debeziumTLS), atLeast, 2, times},
		{"Expanded JSON: rate against Debezium tuned for throughput", rates(formats, relayExpanding, debeziumExpanding), atLeast, 2.5, times},
		{"Expanded JSON: rate against a plain drain", rates(formats, relayExpanding, cdcrelay), atLeast, 0.7, times},
		{"JSON with a schema: rate against a plain drain", rates(formats, relayWithSchema, cdcrelay), atLeast, 0.7, times},
		{"zstd: rate against a plain drain", rates(formats, relayZstd, cdcrelay), atLeast, 0.7, times},
		{"Four headers: rate against a drain that ignores them", rates(withHeaders, cdcrelay, relayWithoutHeaders), atLeast, 0.7, times},
		{"1,000 tables: rate against one table", tablesRate, atLeast, 0.8, times},
		{"1,000 transactions per second: CPU against Debezium's defaults", ratio(steady, cpuPerEvent, debeziumDefault), atMost, 1, times},
		{"Delay p50 against Debezium tuned for latency", delay(delayP50), atMost, 0.25, times},
		{"Delay p99 against Debezium tuned for latency", delay(delayP99), atMost, 0.5, times},
		{"One row per transaction: CPU per event against Debezium tuned for throughput", ratio(drainSingle, cpuPerEvent, debeziumThroughput), atMost, 0.2, times},
		{"1,000 rows per transaction: CPU per event against Debezium tuned for throughput", ratio(drainBulk, cpuPerEvent, debeziumThroughput), atMost, 0.2, times},
		{"Peak memory, one row per transaction", worst(drainSingle, peakMemory), atMost, memoryGoal, mebibytes},
		{"Peak memory, 1,000 rows per transaction", worst(drainBulk, peakMemory), atMost, memoryGoal, mebibytes},
		{"Peak memory, one transaction of 1,000,000 rows", memoryAt(largeTransaction, opts.largeRows, promisedTransaction), atMost, memoryLimit, mebibytes},
		{"Peak memory, 1,000 topics", memoryAt(manyTopics, opts.topicCount, promisedTopics), atMost, memoryLimit, mebibytes},
		{"Peak memory, 1,000 tables", memoryAt(manyTables, opts.tableCount, promisedTables), atMost, memoryLimit, mebibytes},
		{"Idle: CPU", worst(idle, cpuShare), under, 1, "% of a core"},
		{"Idle: queries on the outbox", worst(idle, outboxQueries), atMost, 0, ""},
		{"Idle: WAL written", worst(idle, walWritten), atMost, 0, " bytes"},
		{"20 ms round trip, one partition: rate", of(slowLink, cdcrelay, rate).low, atLeast, 10_000, " events/s"},
		{"Ten times the backlog: the same rate, within a tenth", growth(rate), atLeast, 0.9, times},
		{"Ten times the backlog: the same memory, within a tenth", growth(peakMemory), atMost, 1.1, times},
		{"Replay: rate against a drain of the same events", of(replay, replayer, rate).median / of(replay, cdcrelay, rate).median, atLeast, 1, times},
		{"Archive: WAL for each event, with the ledger's", of(replay, archiver, walPerEvent).high, atMost, 350, " bytes"},
		{"Archive: rate against a drain without it", 1 / ratio(replay, rate, archiver), atLeast, 0.8, times},
		{"Archive: peak memory", of(replay, archiver, peakMemory).high, atMost, memoryLimit, mebibytes},
		{"Archive: rate of a replay against one from the outbox", of(replay, archiveReplayer, rate).median / of(replay, replayer, rate).median, atLeast, 2, times},
		{"Avro: rate against raw JSON", 1 / ratio(encoded, rate, avroEncoder), atLeast, 0.6, times},
		{"Avro: peak memory", of(encoded, avroEncoder, peakMemory).high, under, memoryLimit, mebibytes},
		{"Exactly-once, one row per transaction: rate against the default mode", 1 / ratio(drainSingle, rate, exactlyOnce), atLeast, 0.8, times},
		{"Exactly-once, 1,000 rows per transaction: rate against the default mode", 1 / ratio(drainBulk, rate, exactlyOnce), atLeast, 0.8, times},
		{"Exactly-once: delay p99", of(steady, exactlyOnce, delayP99).high, under, 50, " ms"},
		{"RabbitMQ, 1,000 keys: rate against a bare publisher with confirms", ratio(rabbitMQManyKeys, rate, barePublisher), atLeast, 0.8, times},
		{"RabbitMQ, 1,000 keys: peak memory", worst(rabbitMQManyKeys, peakMemory), under, memoryLimit, mebibytes},
	}
}

func (t target) cells() []string {
	measured := "–"
	if !math.IsNaN(t.value) {
		measured = number(t.value) + t.unit
	}
	return []string{t.title, fmt.Sprintf("%s %s%s", t.must, number(t.bound), t.unit), measured, t.verdict()}
}
