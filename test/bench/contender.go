package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

type kind int

const (
	relay kind = iota
	debezium
	poller
	reference // reads the WAL, and sends nothing to Kafka
)

// contender is one row of the tables.
type contender struct {
	name, title string
	kind        kind
	// slow ones drain a third of the backlog. No drain target refers to them.
	slow bool
	// replays is set for a replay. It is the contender whose drain of the same round is sent again.
	replays *contender
	// prepare makes the slot of one run, before the rows are written.
	prepare func(ctx context.Context, o *outbox, slot string) error
	// start begins publishing. References have read instead, which returns at the backlog's end.
	start starter
	read  func(ctx context.Context, o *outbox, slot string) (figures, error)
	// numberIn is nil unless the contender sends something other than the payload's JSON.
	numberIn numberReader
}

type starter func(ctx context.Context, o *outbox, slot string) (*running, error)

// running is a contender at work.
type running struct {
	// pid is 0 for a process that ends by itself, and so cannot be read at the end.
	pid int
	// failure says why nothing arrives, if the contender knows.
	failure func() error
	stop    func() error
}

var (
	cdcrelay        = newRelay("cdcrelay", "cdcrelay")
	exactlyOnce     = newRelay("cdcrelay-exactly-once", "cdcrelay, exactly-once", "--delivery", "exactly-once")
	replayer        = &contender{name: "cdcrelay-replay", title: "cdcrelay replay", kind: relay, start: startReplay, replays: cdcrelay}
	archiver        = newRelay("cdcrelay-archive", "cdcrelay, with an archive", "--archive", "7d")
	archiveReplayer = &contender{name: "cdcrelay-archive-replay", title: "cdcrelay replay, from the archive", kind: relay, start: startReplay, replays: archiver}

	debeziumDefault    = newDebezium("debezium-default", "Debezium, defaults", true, nil)
	debeziumThroughput = newDebezium("debezium-throughput", "Debezium, tuned for throughput", false, throughputTuning, throughputJVM...)
	debeziumLatency    = newDebezium("debezium-latency", "Debezium, tuned for latency", true, latencyTuning, latencyJVM...)

	recvlogical = &contender{name: "pg_recvlogical", title: "pg_recvlogical to /dev/null", kind: reference, prepare: createSlot, read: receiveToNull}
	inServer    = &contender{name: "in-server", title: "Decoding in the server", kind: reference, prepare: createSlot, read: decodeInServer}

	contenders = []*contender{
		cdcrelay, exactlyOnce, debeziumDefault, debeziumThroughput, debeziumLatency,
		newPoller(5 * time.Second), newPoller(100 * time.Millisecond), recvlogical, inServer,
	}
)

// slot names one run. Slots are the cluster's, not a database's.
func (c *contender) slot(o *outbox, round int) string {
	if c.replays != nil {
		c = c.replays
	}
	return fmt.Sprintf("%s_%s_%d", o.database, strings.ReplaceAll(c.name, "-", "_"), round)
}

func (c *contender) makeSlot(ctx context.Context, o *outbox, round int) error {
	if c.prepare == nil {
		return nil
	}
	return c.prepare(ctx, o, c.slot(o, round))
}

func createSlot(ctx context.Context, o *outbox, slot string) error {
	_, err := o.pool.Exec(ctx, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
	return err
}
