package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"net"

	"cdcrelay/test/stack"
)

// largePayloadQueue is 256 MiB. The queue that is tuned for throughput could hold more large payloads than the heap does.
const largePayloadQueue = "268435456"

var (
	commonTuning = stack.Settings{
		"extended.headers.enabled":                                "false",
		"tombstones.on.delete":                                    "false",
		"producer.override.enable.idempotence":                    "true",
		"producer.override.max.in.flight.requests.per.connection": "5",
	}
	throughputTuning = stack.Settings{
		"max.batch.size":                  "8192",
		"max.queue.size":                  "65536",
		"poll.interval.ms":                "25",
		"producer.override.linger.ms":     "10",
		"producer.override.batch.size":    "524288",
		"producer.override.buffer.memory": "134217728",
	}
	latencyTuning = stack.Settings{
		"max.queue.size":               "16384",
		"poll.interval.ms":             "1",
		"producer.override.linger.ms":  "0",
		"producer.override.batch.size": "65536",
	}
	// A heap of fixed size, and for throughput the collector that does the least work.
	latencyJVM    = []string{"-Xms2G", "-Xmx2G"}
	throughputJVM = []string{"-Xms2G", "-Xmx2G", "-XX:-UseG1GC", "-XX:+UseParallelGC", "-XX:-UseAdaptiveSizePolicy", "-Xmn1G"}
)

// newDebezium keeps one worker for all its runs, so that the JVM stays warm, and freezes it in between.
func newDebezium(name, title string, slow bool, tuning stack.Settings, jvmArgs ...string) *contender {
	start := startDebezium(name, tuning, jvmArgs, func(*outbox) stack.Settings { return nil })
	return &contender{name: name, title: title, kind: debezium, slow: slow, prepare: createSlot, start: start}
}

// newDebeziumWith is Debezium tuned for throughput, on the same worker, with more settings.
func newDebeziumWith(name, title string, more func(*outbox) stack.Settings) *contender {
	start := startDebezium(debeziumThroughput.name, throughputTuning, throughputJVM, more)
	return &contender{name: name, title: title, kind: debezium, prepare: createSlot, start: start}
}

func startDebezium(workerName string, tuning stack.Settings, jvmArgs []string, more func(*outbox) stack.Settings) starter {
	return func(_ context.Context, o *outbox, slot string) (*running, error) {
		worker, err := o.worker(workerName, jvmArgs)
		if err != nil {
			return nil, err
		}
		config := stack.OutboxConnector(o.postgres, o.database, slot)
		_, port, _ := net.SplitHostPort(o.postgresAddr)
		maps.Copy(config, stack.Settings{
			"database.port": port, "database.sslmode": "disable",
			"publication.name": publication, "publication.autocreate.mode": "disabled",
			"producer.override.compression.type": o.compression,
		})
		if tuning != nil {
			maps.Copy(config, commonTuning)
			maps.Copy(config, tuning)
		}
		if o.Tables > 0 {
			config["table.include.list"] = `tenant_\d+\.outbox`
		}
		if o.PayloadBytes > payloadSize {
			config["max.queue.size.in.bytes"] = largePayloadQueue
		}
		maps.Copy(config, more(o))
		worker.Resume()
		if err := worker.AddConnector(slot, config); err != nil {
			worker.Pause()
			return nil, err
		}
		failure := func() error { return worker.CheckConnector(slot) }
		return &running{pid: worker.PID(), failure: failure, stop: func() error {
			defer worker.Pause()
			return errors.Join(failure(), worker.RemoveConnector(slot),
				o.postgres.AwaitTrue("SELECT NOT active FROM pg_replication_slots WHERE slot_name = '"+slot+"'"))
		}}, nil
	}
}

func (b *bench) worker(name string, jvmArgs []string) (*stack.Connect, error) {
	if worker, started := b.workers[name]; started {
		return worker, nil
	}
	log.Printf("starting Kafka Connect for %s", name)
	worker, err := stack.StartConnect(stack.ConnectOptions{Brokers: b.kafka.Addr(), FullSpeed: true, JVMArgs: jvmArgs})
	if err == nil {
		b.workers[name] = worker
	}
	return worker, err
}
