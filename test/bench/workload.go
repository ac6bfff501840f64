package main

import (
	"context"
	"slices"
	"time"
)

const bulkRows = 1000

// workload is one table of the results.
type workload struct {
	name, title string
	// Those take part who are of one of the kinds. A workload that has a field instead has those of it whose product was chosen.
	kinds []kind
	field []*contender
	// roundTrip is to Kafka.
	roundTrip       time.Duration
	distantDatabase bool
	run             runner
}

type runner func(context.Context, *bench, *workload, []*contender) (standings, error)

var (
	everyone   = []kind{relay, debezium, poller, reference}
	publishers = []kind{relay, debezium, poller}
	relays     = []kind{relay}

	drainSingle = &workload{name: "drain", title: "Drain, one row per transaction", kinds: everyone, run: draining(oneRowEach)}
	drainBulk   = &workload{
		name: "drain-bulk", title: "Drain, 1,000 rows per transaction", kinds: everyone,
		run: draining(func(o options) backlog { return backlog{events: o.backlogSize, perTransaction: bulkRows} }),
	}
	steady   = &workload{name: "steady", title: "Steady, 1,000 transactions per second", kinds: publishers, run: runSteady}
	idle     = &workload{name: "idle", title: "Idle", kinds: publishers, run: runIdle}
	slowLink = &workload{
		name: "slow-link", title: "Drain to one partition, 20 ms round trip to Kafka", kinds: relays, roundTrip: 20 * time.Millisecond,
		run: draining(func(o options) backlog { return backlog{events: o.backlogSize / 2, perTransaction: 1, partitions: 1} }),
	}
	replay = &workload{
		name: "replay", title: "Drain, then replay the same events, without and with an archive",
		field: []*contender{cdcrelay, replayer, archiver, archiveReplayer}, run: draining(oneRowEach),
	}
	encoded = &workload{
		name: "registry", title: "Drain through a schema registry, one row per transaction",
		field: []*contender{cdcrelay, avroEncoder, protobufEncoder, jsonSchemaEncoder}, run: draining(oneRowEach),
	}
	tenfold = &workload{
		name: "tenfold", title: "Drain ten times the backlog, one row per transaction", kinds: relays,
		run: draining(func(o options) backlog { return backlog{events: 10 * o.backlogSize, perTransaction: 1} }),
	}
	largeTransaction = &workload{
		name: "large-transaction", title: "Drain one large transaction", kinds: relays,
		run: draining(func(o options) backlog { return backlog{events: o.largeRows, perTransaction: o.largeRows} }),
	}
	manyTopics = &workload{
		name: "many-topics", title: "Drain to many topics of one partition", kinds: relays,
		run: draining(func(o options) backlog {
			return backlog{events: o.backlogSize / 2, perTransaction: 1, topics: o.topicCount, partitions: 1}
		}),
	}

	// Deleting many topics keeps the broker busy, so they come last.
	workloads = []*workload{
		drainSingle, drainBulk, steady, idle, overTLS, formats, withHeaders, smallPayloads, largePayloads, deleting, busy, distant, manyTables,
		spooled, slowLink, replay, encoded, rabbitMQManyKeys, rabbitMQHotKey, tenfold, largeTransaction, manyTopics,
	}
)

func oneRowEach(o options) backlog { return backlog{events: o.backlogSize, perTransaction: 1} }

func draining(shape func(options) backlog) runner {
	return func(ctx context.Context, b *bench, w *workload, entrants []*contender) (standings, error) {
		return b.drainAll(ctx, w, entrants, shape(b.options))
	}
}

// entrants are those of the chosen contenders that take part.
func (w *workload) entrants(chosen []*contender) []*contender {
	if w.field != nil {
		return slices.DeleteFunc(slices.Clone(w.field), func(c *contender) bool {
			if c.kind == debezium {
				return !slices.Contains(chosen, debeziumThroughput)
			}
			return !slices.Contains(chosen, cdcrelay)
		})
	}
	return slices.DeleteFunc(slices.Clone(chosen), func(c *contender) bool {
		compared := c != exactlyOnce || w == drainSingle || w == drainBulk || w == steady
		return !compared || !slices.Contains(w.kinds, c.kind)
	})
}
