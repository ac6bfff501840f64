package kafka

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// This file puts Kafka's failures into words for publish.Report. The words leave out raw errors, which the log has: those
// differ from try to try, and the caller writes every change to Postgres.

// slowdownGrace is how long a slowdown counts after the next sign of it was due.
const slowdownGrace = 5 * time.Second

// blame reports an obstacle, unless the same reply has shown a more certain one.
func (p *Publisher) blame(certainty publish.Certainty, obstacle event.Obstacle) {
	if p.report.Blockage == nil || certainty > p.report.Blockage.Certainty {
		p.report.Blockage = &publish.Blockage{Obstacle: obstacle, Certainty: certainty}
	}
}

// slowDown reports something that lets records through slowly, and whose next sign is due after the given time.
func (p *Publisher) slowDown(obstacle event.Obstacle, next time.Duration) {
	p.report.Slowdown = &publish.Slowdown{Obstacle: obstacle, Lasts: next + slowdownGrace}
}

const swallowedFix = "look for a proxy or a firewall on the way that drops large requests, or for a wrong MTU"

var quota = event.Obstacle{
	Cause: event.Quota, Detail: "Kafka throttles the relay, and delivery goes on at the quota",
	Fix: "raise the quota (producer_byte_rate) of the relay's user or of the client id cdcrelay, or set --compression",
}

func slowLink(address string) event.Obstacle {
	return event.Obstacle{
		Cause: event.SlowLink, Detail: "requests to the broker at " + address + " take seconds, so the link or the broker is slow",
		Fix: "give the link more bandwidth, or set --compression; if the link is idle, look at that broker's load and disks",
	}
}

func staleMetadata(topic string) event.Obstacle {
	return event.Obstacle{
		Cause: event.StaleMetadata, Detail: fmt.Sprintf("a broker gives out-of-date leaders for topic %q", topic),
		Fix: "look for a broker that is fenced or cannot reach the controller, and reconnect or stop it",
	}
}

// blameRequest explains a produce request that got no answer.
func (p *Publisher) blameRequest(request *produceRequest) {
	address, large := request.address, request.wireBytes > smallRequestBytes
	switch {
	case request.oversized:
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.RequestLimit, Detail: "the broker at " + address + " hangs up on large requests, so the relay is making them smaller",
			Fix: "none is needed unless events are parked as too_large; then raise the broker's socket.request.max.bytes",
		})
	case errors.Is(request.err, errSwallowed):
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.RequestLimit, Detail: "large requests to the broker at " + address + " get no answer, so the relay is making them smaller",
			Fix: swallowedFix,
		})
	case large && isHangUp(request.err):
		p.blame(publish.Possible, event.Obstacle{
			Cause: event.HangUps, Detail: "the connection to the broker at " + address + " breaks during large requests",
			Fix: "look for an unstable link, or for a proxy on the way that limits the size of requests",
		})
	case large && errors.Is(request.err, os.ErrDeadlineExceeded):
		p.blame(publish.Likely, slowLink(address))
	case p.blameLogin(request.err):
	case p.unreachable.isWronglyAdvertised(address):
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.AdvertisedAddress, Detail: "Kafka advertises a broker at " + address + ", which the relay cannot reach",
			Fix: advertisedFix,
		})
	default:
		p.blame(publish.Likely, event.Obstacle{
			Cause: event.Unreachable, Detail: "the Kafka broker at " + address + " does not answer",
			Fix: "start that broker, or open the way to it",
		})
	}
}

// blameLogin reports whether err is a refused login. The relay retries those once it has been let in before.
func (p *Publisher) blameLogin(err error) bool {
	refusal, refused := errors.AsType[credentialError](err)
	if refused {
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.LoginRefused, Detail: "the relay can no longer log in to Kafka, or secure the connection",
			Fix: problem.From(refusal.cause, "see the error in the relay's log").Fix,
		})
	}
	return refused
}

// blameCluster explains the failure of a look-up, or of a request to the transaction coordinator.
func (p *Publisher) blameCluster(err error, transactional bool) {
	code, answered := errors.AsType[sarama.KError](err)
	switch {
	case p.blameLogin(err):
	case errors.Is(err, errNoBroker):
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.Unreachable, Detail: "no Kafka broker answers", Fix: "start Kafka, open the way to it, or correct --brokers",
		})
	case transactional && (code == sarama.ErrNotEnoughReplicas || code == sarama.ErrNotEnoughReplicasAfterAppend):
		p.blameAnswer(p.Transactions.Topic, code)
	case transactional:
		detail := "Kafka's transaction coordinator, or the leader of the ledger topic, does not answer"
		if answered {
			detail = "Kafka does not complete the relay's transactions: " + code.Error()
		}
		p.blame(publish.Possible, event.Obstacle{
			Cause: event.TransactionFails, Detail: detail,
			Fix: "bring back the brokers that hold __transaction_state and " + p.Transactions.Topic + "; the relay's log has the error",
		})
	case answered:
		p.blame(publish.Possible, event.Obstacle{
			Cause: event.BrokerError, Detail: "Kafka gives the relay no producer id: " + code.Error(),
			Fix: "check that the brokers can reach the controller",
		})
	}
}

// blameAnswer explains what a broker has said about a topic. Other errors are left to blameRequest.
func (p *Publisher) blameAnswer(topic string, err error) {
	describe := fmt.Sprintf("kafka-topics.sh --bootstrap-server %s --describe --topic %s", p.Brokers[0], topic)
	code, answered := errors.AsType[sarama.KError](err)
	switch {
	case errors.Is(err, errNoLeader), code == sarama.ErrLeaderNotAvailable:
		p.blame(publish.Likely, event.Obstacle{
			Cause: event.NoLeader, Detail: fmt.Sprintf("a partition of Kafka's topic %q has no leader", topic),
			Fix: "start a broker that holds one of its replicas; this lists them: " + describe,
		})
	case code == sarama.ErrNotEnoughReplicas, code == sarama.ErrNotEnoughReplicasAfterAppend:
		p.blame(publish.Certain, event.Obstacle{
			Cause: event.TooFewReplicas, Detail: fmt.Sprintf("Kafka's topic %q has fewer replicas in sync than its min.insync.replicas", topic),
			Fix: "start the brokers that hold its other replicas; this lists them: " + describe,
		})
	case code == sarama.ErrRequestTimedOut:
		p.blame(publish.Possible, event.Obstacle{
			Cause: event.TooFewReplicas, Detail: fmt.Sprintf("the replicas of Kafka's topic %q do not confirm writes in time", topic),
			Fix: "look for a broker that is down, overloaded, or cut off from the others or from the controller: " + describe,
		})
	case errors.Is(err, errOutOfDate), code == sarama.ErrNotLeaderForPartition, code == sarama.ErrFencedLeaderEpoch:
		p.blame(publish.Possible, staleMetadata(topic))
	case answered:
		p.blame(publish.Possible, event.Obstacle{
			Cause: event.BrokerError, Detail: fmt.Sprintf("Kafka does not take writes to topic %q: %v", topic, code),
			Fix: "see the log of the topic's leaders, which this lists: " + describe,
		})
	}
}
