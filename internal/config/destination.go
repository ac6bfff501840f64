package config

import (
	"cmp"
	"log/slog"
	"sync/atomic"

	"cdcrelay/internal/problem"
	"cdcrelay/publish"
	"cdcrelay/publish/kafka"
)

// admitted is shared by all of a process's connections, because a rejected credential ends only a process that the
// destination has never let in.
var admitted atomic.Bool

// Destination returns the broker that the settings choose. It is Kafka if they name none.
func (c Config) Destination() publish.Destination {
	if c.UsesRabbitMQ() {
		destination := c.RabbitMQ
		destination.Admitted = c.admission()
		return destination
	}
	return kafka.Destination{Options: c.KafkaOptions(nil, "")}
}

// HasBrokers reports whether the settings say where the destination is.
func (c Config) HasBrokers() bool {
	return len(c.Brokers) > 0 || c.RabbitMQ.URL != "" || c.RabbitMQ.URLFile.IsSet()
}

// RequireBrokers returns a problem.Usage if no broker was given, or if the destination's security settings do not fit
// together. Load leaves these checks out, so that commands which never reach the destination run without its password.
func (c Config) RequireBrokers() error {
	if c.UsesRabbitMQ() {
		return c.requireRabbitMQ()
	}
	if !c.HasBrokers() {
		return problem.New(problem.Usage, "no brokers are set").
			WithFix("pass --brokers host:9092, or set CDCRELAY_BROKERS, or brokers in the --config file; or give --rabbitmq-url and --exchange")
	}
	return checkKafkaSecurity(c.Kafka)
}

// RequireOffsets is RequireBrokers for a feature that reads published records back.
func (c Config) RequireOffsets(feature string) error {
	if traits := c.Destination().Traits(); !traits.Offsets {
		return problem.New(problem.Usage, "%s reads records back by their offsets, and %s has none", feature, traits.Name).
			WithFix("check the relay with plain `cdcrelay verify`, and send events again with `cdcrelay replay --from`")
	}
	return c.RequireBrokers()
}

// Admitted reports whether the destination has let this relay in since the process started.
func (c Config) Admitted() bool { return c.admission().Load() }

func (c Config) admission() *atomic.Bool { return cmp.Or(c.admitted, &admitted) }

// KafkaOptions say how to reach the cluster with this id, or any cluster if the id is empty. They are for the two features
// that only Kafka has: exactly-once delivery, and reading records back.
func (c Config) KafkaOptions(log *slog.Logger, clusterID string) kafka.Options {
	return kafka.Options{
		Brokers: c.Brokers, Security: c.Kafka, Admitted: c.admission(),
		Compression: c.Compression, CreateTopics: c.CreateTopics, Log: log, ClusterID: clusterID,
	}
}
