package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"cdcrelay/event"
)

// proofRounds is how many connections in a row must be hung up on, so that chance is ruled out.
const proofRounds = 8

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// isOversized reports whether the broker hung up on a request because of its size.
//
// Kafka sends no error for a request above socket.request.max.bytes. It reads the length and closes the connection, which
// looks just like a broken link. The test tells them apart by sending only the length, four bytes that no link can mind.
// Each time that the broker hangs up on those, an older connection must still get an answer. An outage or a flapping link
// would have broken that one too.
//
// The test takes time, so it is made only from the second hang-up on, and not again soon after it has cleared the broker.
func (s *sender) isOversized(ctx context.Context, request *produceRequest) bool {
	repeated := time.Since(s.hungUpAt) < s.timing.hold
	s.hungUpAt = time.Now()
	if !repeated || time.Since(s.clearedAt) < s.timing.hold {
		return false
	}
	control, err := s.open(ctx, request)
	if err != nil {
		return false
	}
	defer control.close()
	for range proofRounds {
		trial, err := s.open(ctx, request)
		if err != nil {
			return false
		}
		err = trial.announce(request.wireBytes)
		trial.close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.clearedAt = time.Now()
		}
		if !isHangUp(err) {
			return false
		}
		if _, err := control.metadata(ctx, request.clusterID, noTopics, false); err != nil {
			return false
		}
	}
	return true
}

// announce sends the length field of a request of this size, and returns the error that ends the wait for a reaction.
// A broker that accepts the size waits for the rest, which gives a timeout. The connection is of no use afterwards.
func (c *connection) announce(wireBytes int) error {
	const lengthField = 4
	socket := c.dialer.socket.Load()
	if err := socket.SetDeadline(time.Now().Add(c.timing.hangUp)); err != nil {
		return err
	}
	if _, err := socket.Write(binary.BigEndian.AppendUint32(nil, uint32(wireBytes-lengthField))); err != nil {
		return err
	}
	_, err := socket.Read(make([]byte, 1))
	return err
}

// suspect is a record that was alone in a request which was hung up on, or swallowed (overdue.go).
//
// A proxy may read a whole request before it hangs up on its size, and then isOversized finds nothing. The only evidence
// left is that this record fails every time, for long, while a connection that is older than each try goes on answering
// small produce requests. An outage or a flapping link would break that one too, and starts the count again.
type suspect struct {
	id       string
	position event.Position
	strikes  int
	since    time.Time
}

func (s *suspect) is(records []*event.Record) bool {
	return len(records) == 1 && !s.since.IsZero() && records[0].ID == s.id && records[0].Position == s.position
}

// weighEvidence takes in the failure of a request with one record, and reports whether that record can never get through.
func (p *Publisher) weighEvidence(request *produceRequest, now time.Time) bool {
	s, record := &request.batches[0].owner.suspect, request.records[0]
	swallowed := errors.Is(request.err, errSwallowed)
	switch hungUp := request.wireBytes > smallRequestBytes && isHangUp(request.err); {
	case hungUp && request.controlAnswered, swallowed && s.is(request.records):
		s.strikes++
		return s.strikes >= proofRounds && now.Sub(s.since) >= p.timing.patience
	case hungUp, swallowed:
		*s = suspect{id: record.ID, position: record.Position, since: now}
	case request.withControl:
		*s = suspect{}
	}
	return false
}

// answersProduce reports whether the connection gets an answer to a produce request that holds no records.
func (c *connection) answersProduce(ctx context.Context) bool {
	_, err := call(ctx, c, c.broker.Produce, c.newProduceRequest())
	return err == nil
}
