package config

import (
	"cmp"
	"log/slog"
	"sync/atomic"

	"cdcrelay/publish/kafka"
)

// kafkaAdmitted is shared by all of a process's connections, because a rejected credential ends only a process that
// Kafka has never let in.
var kafkaAdmitted atomic.Bool

// KafkaOptions say how to reach the cluster with this id, or any cluster if the id is empty.
func (c Config) KafkaOptions(log *slog.Logger, clusterID string) kafka.Options {
	return kafka.Options{
		Brokers: c.Brokers, Security: c.Kafka, Admitted: cmp.Or(c.kafkaAdmitted, &kafkaAdmitted),
		Compression: c.Compression, CreateTopics: c.CreateTopics, Log: log, ClusterID: clusterID,
	}
}
