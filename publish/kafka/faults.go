package kafka

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// setupProblem returns the problem that a person has to fix, or nil if err is transient.
func (s *settings) setupProblem(err error) *problem.Error {
	if found, ok := errors.AsType[*problem.Error](err); ok {
		return found
	}
	if found := s.loginProblem(err); found != nil && !s.wasAdmitted() {
		return found
	}
	code, _ := errors.AsType[sarama.KError](err)
	switch code {
	case sarama.ErrUnsupportedCompressionType:
		return problem.New(problem.Setup, "Kafka refuses the compression codec %s", s.codec).
			WithFix("set --compression to a codec that the brokers take, or to none")
	case sarama.ErrClusterAuthorizationFailed, sarama.ErrTransactionalIDAuthorizationFailed:
		return problem.New(problem.Setup, "Kafka does not let the relay produce (%v)", code).
			WithFix("grant its principal Write on its topics, and before Kafka 2.8 also IdempotentWrite on the cluster")
	case sarama.ErrUnsupportedVersion, sarama.ErrUnsupportedForMessageFormat,
		sarama.ErrInvalidRequiredAcks, sarama.ErrInvalidRequest:
		return problem.New(problem.Setup, "Kafka does not support the relay's requests (%v)", code).
			WithFix("point --brokers at brokers that take idempotent producers with acks=all, and message format 2")
	default:
		return nil
	}
}

func otherCluster(address, found, wanted string) *problem.Error {
	return problem.New(problem.Setup,
		"the broker at %s belongs to Kafka cluster %q, but this relay publishes to cluster %q", address, found, wanted).
		WithFix("correct --brokers, or, if the move is meant, run `cdcrelay recover`")
}

// topicFault returns the fault that an error code finds with a whole topic, or nil.
func topicFault(name string, code sarama.KError) *event.Fault {
	switch code {
	case sarama.ErrUnknownTopicOrPartition, sarama.ErrUnknownTopicID:
		return &event.Fault{Cause: event.TopicMissing, Detail: fmt.Sprintf(
			"topic %q does not exist, and Kafka has not created it; create it, or correct --topic", name)}
	case sarama.ErrTopicAuthorizationFailed:
		return &event.Fault{Cause: event.TopicDenied, Detail: fmt.Sprintf(
			"the relay may not write to topic %q; grant its principal Write on the topic, or correct --topic", name)}
	case sarama.ErrInvalidTopic:
		return &event.Fault{Cause: event.IllegalTopic, Detail: fmt.Sprintf(
			"Kafka does not allow topic %q: it is internal or malformed, or differs from another only in '.' and '_'; "+
				"correct --topic", name)}
	default:
		return nil
	}
}

// maxRecordBytes leaves room in sarama's largest request for framing, and for a codec that makes data grow.
func maxRecordBytes() int {
	return min(event.MaxRecordBytes, int(sarama.MaxRequestSize)-1<<20)
}

// knownFault returns the reason why a record cannot be sent, if that is known without trying.
func knownFault(record *event.Record) *event.Fault {
	if record.Fault != nil {
		return record.Fault
	}
	if size := record.WireSize(); size > maxRecordBytes() {
		return &event.Fault{Cause: event.TooLarge, Detail: fmt.Sprintf(
			"the record takes about %d bytes, and a request to Kafka holds at most %d; "+
				"discard it, and have the service send a reference to the data", size, maxRecordBytes())}
	}
	return nil
}

// recordFault is the fault of a record that the broker refused in a batch of its own.
func recordFault(record *event.Record, cause event.Cause) *event.Fault {
	var detail string
	switch {
	case cause == event.TooLarge:
		detail = fmt.Sprintf("the record takes about %d bytes before compression, more than topic %q accepts; "+
			"raise the topic's max.message.bytes (and segment.bytes, if that is lower), then retry it",
			record.WireSize(), record.Topic)
	case cause == event.BadPartition:
		detail = fmt.Sprintf("topic %q has no partition %d; add partitions and retry the event, or discard it", record.Topic, *record.Partition)
	case cause == event.BadTimestamp:
		detail = fmt.Sprintf("topic %q rejects the record's timestamp as too far from the broker's clock; "+
			"raise the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms, then retry it", record.Topic)
	case record.Key == nil:
		detail = fmt.Sprintf("topic %q rejects the record, which has no key, as a compacted topic does; "+
			"set its cleanup.policy to delete or correct --key-column, then retry it", record.Topic)
	default:
		detail = fmt.Sprintf("topic %q rejects the record of about %d bytes as invalid; "+
			"check the topic's validation rules and the broker's log, then retry it", record.Topic, record.WireSize())
	}
	return &event.Fault{Cause: cause, Detail: detail}
}
