package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cdcrelay/test/stack"
)

// These workloads drain one row per transaction, from outboxes and databases other than the plainest.
var (
	rivals = []*contender{cdcrelay, debeziumThroughput}

	// Debezium cannot make headers of a column's members.
	withHeaders = &workload{
		name: "headers", title: "Drain rows with four headers", field: []*contender{cdcrelay, relayWithoutHeaders},
		run: shaped(1, backlog{Headers: true}),
	}
	smallPayloads = &workload{name: "small", title: "Drain payloads of 50 bytes", field: rivals, run: shaped(1, backlog{PayloadBytes: 50})}
	largePayloads = &workload{name: "large", title: "Drain payloads of 50 KB", field: rivals, run: shaped(25, backlog{PayloadBytes: 50_000})}
	deleting      = &workload{
		name: "deleting", title: "Drain rows that their own transaction deleted", field: rivals, run: shaped(1, backlog{Deleting: true}),
	}
	busy = &workload{
		name: "busy", title: "Drain a database in which one commit in ten is an event", field: rivals, run: shaped(2, backlog{OtherCommits: 9}),
	}
	distant = &workload{
		name: "distant", title: "Drain with a 1 ms round trip to Postgres, and fsync on", field: rivals, distantDatabase: true,
		run: draining(oneRowEach),
	}
	manyTables = &workload{
		name: "many-tables", title: "Drain many tables through one slot", field: rivals,
		run: draining(func(o options) backlog {
			return backlog{events: o.backlogSize, perTransaction: 1, Tables: o.tableCount}
		}),
	}
	spooled = &workload{name: "spool", title: "Drain the slot, and the spool", field: []*contender{cdcrelay, unspooler}, run: draining(oneRowEach)}

	relayWithoutHeaders = newRelay("cdcrelay-no-headers", "cdcrelay, ignoring the headers", "--headers-column", "")
	unspooler           = &contender{name: "cdcrelay-spool", title: "cdcrelay, from the spool", kind: relay, prepare: cdcrelay.prepare, start: spoolAndStart}
)

// shaped drains the usual backlog, divided by divisor, in this shape.
func shaped(divisor int, shape backlog) runner {
	return draining(func(o options) backlog {
		shape.events, shape.perTransaction = o.backlogSize/divisor, 1
		return shape
	})
}

func spoolAndStart(ctx context.Context, o *outbox, slot string) (*running, error) {
	if out, err := o.relayCommand(ctx, "spool", slot).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cdcrelay spool: %w\n%s", err, out)
	}
	return cdcrelay.start(ctx, o, slot)
}

// makeDistant puts a proxy between the contenders and Postgres, until restore is called.
func (o *outbox) makeDistant() (restore func(), err error) {
	link, err := stack.StartProxy(o.postgres.Addr())
	if err != nil {
		return nil, err
	}
	link.Delay(time.Millisecond)
	o.postgresAddr = link.Addr()
	return link.Close, nil
}

func (b *bench) setFsync(value string) error {
	return errors.Join(b.postgres.Configure(stack.Settings{"fsync": value}), b.postgres.Reload())
}
