package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"syscall"
	"time"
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
