package kafka

import (
	"errors"
	"fmt"
	"os"
	"time"

	"cdcrelay/event"
)

const (
	// smallRequestBytes is a size that every broker and link can take. A request no larger is never blamed for its size.
	smallRequestBytes = 16 << 10
	// firstRequestBytes is how much may be sent to a broker before the link has shown that it can carry more.
	firstRequestBytes = 256 << 10
	// maxHangUps is how often a broker may hang up on a batch that was alone in its request, before the batch is given up
	// for smaller ones. Giving up can cause duplicates, so it must not follow from a connection that breaks once or twice.
	maxHangUps = 5
	// slowestLink, in bytes a second, bounds how long the publisher ever waits for a large request.
	slowestLink = 1 << 10
)

// sizeLimit is how many bytes may be sent at once. It halves after a failure, and grows back with each success.
type sizeLimit struct {
	bytes, ceiling int
	// heldUntil delays growing when the size is known to have caused the failure, which growing would only repeat.
	heldUntil time.Time
}

func newSizeLimit(ceiling int) sizeLimit { return sizeLimit{bytes: ceiling, ceiling: ceiling} }

// shrink halves the size that failed and not the limit, which batches that fail together would each halve again.
func (l *sizeLimit) shrink(failed int) { l.bytes = min(l.bytes, failed/2) }

// shrinkIfLarge is shrink for a failure that may have had nothing to do with the size.
func (l *sizeLimit) shrinkIfLarge(failed int) {
	if failed > smallRequestBytes {
		l.shrink(failed)
	}
}

// grow raises the limit by a quarter. A success far below the limit says nothing about it, and changes nothing.
func (l *sizeLimit) grow(sent int, now time.Time) {
	if sent >= l.bytes/2 && !now.Before(l.heldUntil) {
		l.bytes = min(l.bytes+l.bytes/4+1, l.ceiling)
	}
}

// requestBytes is how large the broker's next request may be.
func (w *brokerWorker) requestBytes() int {
	return min(w.limit.bytes, max(w.provenBytes, firstRequestBytes))
}

// provenBy is the size that an answered request shows the link to carry within a target time. It is at most four times the
// request, so a backlog starts with small requests, as TCP does. A full one could time out on a link that has slowed down,
// and would then take up that link twice.
func provenBy(request *produceRequest, target time.Duration) int {
	return int(float64(request.bytes) * min(4, float64(target)/float64(max(request.took, 1))))
}

// adapt sets the size and the timeout of a broker's next request from what became of this one, so that a retry differs
// from what failed. A failure to connect says nothing about either.
func (p *Publisher) adapt(request *produceRequest, now time.Time) {
	if len(request.records) == 1 && request.err != nil {
		request.hopeless = p.weighEvidence(request, now)
	}
	switch {
	case request.wireBytes == 0:
	case request.err == nil && request.response.ThrottleTime > 0:
		p.throttle(request, now)
	case request.err == nil:
		p.adaptToAnswer(request, now)
	case errors.Is(request.err, errSwallowed):
		p.adaptToSwallowing(request, now)
	case errors.Is(request.err, os.ErrDeadlineExceeded):
		p.adaptToTimeout(request)
	case isHangUp(request.err):
		p.adaptToHangUp(request, now)
	}
}

// adaptToAnswer keeps requests at a size that takes well under the timeout.
func (p *Publisher) adaptToAnswer(request *produceRequest, now time.Time) {
	worker := request.broker
	worker.provenBytes = provenBy(request, p.timing.read/4)
	if request.took > p.timing.read/8 && request.wireBytes > smallRequestBytes || request.took > p.timing.read/4 {
		p.slowDown(slowLink(request.address), 2*request.took)
	}
	if request.took > p.timing.read/2 {
		worker.limit.shrinkIfLarge(request.bytes)
	}
	// A transaction is retried from its start. If its early requests undid what the failure taught, it would fail again.
	if p.retryingTransaction() {
		return
	}
	worker.timeout = max(p.timing.read, 2*request.took)
	if request.took < p.timing.read/4 {
		worker.limit.grow(request.bytes, now)
	}
}

// adaptToTimeout shrinks the next request and gives it longer. The longer wait is for what cannot shrink: a single large
// record, or a batch that may have been written and so has to be resent unchanged. It does not delay
// the retry of a request that is lost, which overdue.go ends early.
func (p *Publisher) adaptToTimeout(request *produceRequest) {
	worker := request.broker
	worker.limit.shrinkIfLarge(request.bytes)
	worker.timeout = min(2*request.timeout, 4*p.timing.read+time.Duration(request.wireBytes/slowestLink)*time.Second)
	if request.wireBytes > smallRequestBytes {
		p.timeoutWarning.warn(p.Log, "a large request to Kafka timed out; sending smaller ones and waiting longer",
			"broker", request.address, "request_bytes", request.wireBytes, "timeout", request.timeout.String(),
			"fix", "if this repeats, the link or the broker is too slow: give it more bandwidth, or set --compression")
	}
	// A proxy may drop only produce requests, and pass the probes. A broker that hangs on its disk looks the same, and may
	// yet write the batch, so that is given up only after many tries.
	if part := request.batches[0].owner; errors.Is(request.err, errOvertaken) && len(request.batches) == 1 && request.wireBytes > smallRequestBytes {
		if part.overtakes++; part.overtakes >= maxHangUps && part.sealed.count > 1 {
			p.unseal(part)
		}
	}
}

// adaptToSwallowing gives up the large batches of a request that was dropped for its size. It goes straight to the size that
// the probes got through with, because each further try would take seconds to fail.
func (p *Publisher) adaptToSwallowing(request *produceRequest, now time.Time) {
	limit := &request.broker.limit
	limit.bytes, limit.heldUntil = min(limit.bytes, smallRequestBytes), now.Add(p.timing.hold)
	p.sizeWarning.warn(p.Log, "large requests to Kafka get no answer while small ones do; sending smaller ones",
		"broker", request.address, "request_bytes", request.wireBytes, "fix", swallowedFix)
	for _, out := range request.batches {
		if out.count > 1 && out.bytes > limit.bytes {
			p.unseal(out.owner)
		}
	}
	if request.hopeless {
		p.refuseTooLarge(request.batches[0].owner, fmt.Sprintf("the record needs a request of %d bytes, and the broker at %s answers "+
			"none of that size while small requests get through; %s, then retry it", request.wireBytes, request.address, swallowedFix))
	}
}

// adaptToHangUp shrinks the next request. If this one was down to a single batch, that batch may have to be given up. If
// it was down to a single record, the record is refused, but only with evidence that its size is the cause (oversize.go).
func (p *Publisher) adaptToHangUp(request *produceRequest, now time.Time) {
	if request.wireBytes <= smallRequestBytes {
		return
	}
	worker, part := request.broker, request.batches[0].owner
	worker.limit.shrinkIfLarge(request.bytes)
	alone := len(request.batches) == 1
	if alone {
		part.hangUps++
	}
	keepsBreaking := alone && part.hangUps >= maxHangUps || p.retryingTransaction()
	if !request.oversized && !request.hopeless && !keepsBreaking {
		return
	}
	worker.limit.heldUntil = now.Add(p.timing.hold)
	if request.oversized {
		p.sizeWarning.warn(p.Log, "Kafka hangs up on requests of this size; sending smaller ones",
			"broker", request.address, "request_bytes", request.wireBytes,
			"fix", "none is needed unless events are parked as too_large; then raise the broker's socket.request.max.bytes")
	} else {
		p.hangUpWarning.warn(p.Log, "the connection to Kafka keeps breaking during large requests",
			"broker", request.address, "request_bytes", request.wireBytes, "records", len(request.records),
			"fix", "look for an unstable link, or for a proxy on the way that limits the size of requests")
	}
	switch {
	case !alone:
	case part.sealed.count > 1:
		p.unseal(part)
	case request.oversized:
		p.refuseTooLarge(part, fmt.Sprintf("the record needs a request of %d bytes, and the broker at %s hangs up on one of that size; "+
			"raise its socket.request.max.bytes and the topic's max.message.bytes, then retry it", request.wireBytes, request.address))
	case request.hopeless:
		p.refuseTooLarge(part, fmt.Sprintf("the record needs a request of %d bytes, and the connection to the broker at %s breaks at "+
			"every try while small requests get through; raise the size limit of the proxy on the way, then retry it", request.wireBytes, request.address))
	}
}

// refuseTooLarge gives up a batch of one record that no request can carry.
func (p *Publisher) refuseTooLarge(part *partition, detail string) {
	p.unseal(part)
	// The fault stays with the record, so that it is not sent again when its transaction is.
	part.queue.front().Fault = &event.Fault{Cause: event.TooLarge, Detail: detail}
	part.suspect = suspect{}
	if p.txn != nil {
		p.abandonTransaction()
	}
}
