package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"time"
)

const (
	heartbeat = 10 * time.Second
	// silenceLimit is three of the heartbeats that a node sends twice in each interval.
	silenceLimit = 3 * heartbeat / 2
	writeBuffer  = 64 << 10
)

// socket is a connection as the library gets it. It differs from a net.Conn in three ways.
//
// Each read has its own deadline. The library renews one from the goroutine that also writes its heartbeats. Under an alarm
// RabbitMQ stops reading, so that write can hang, and the library would give up a node that is still sending heartbeats.
// Every new connection would then leave more copies in the node's buffers.
//
// Writes can be gathered, since the library makes a system call for each message. And Close never waits for the peer.
type socket struct {
	// raw is the TCP connection. stream is the same, or TLS over it.
	raw, stream net.Conn

	mu        sync.Mutex // guards the rest
	buffer    *bufio.Writer
	gathering int
}

func newSocket(raw, stream net.Conn) *socket {
	return &socket{raw: raw, stream: stream, buffer: bufio.NewWriterSize(stream, writeBuffer)}
}

func (s *socket) Read(into []byte) (int, error) {
	if err := s.raw.SetReadDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return s.stream.Read(into)
}

func (s *socket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.buffer.Write(data)
	if err == nil && s.gathering == 0 {
		err = s.buffer.Flush()
	}
	return n, err
}

// gather sends what write writes in as few system calls as it can. write must not wait for an answer.
func (s *socket) gather(write func()) error {
	s.mu.Lock()
	s.gathering++
	s.mu.Unlock()
	write()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering--
	return s.buffer.Flush()
}

func (s *socket) Close() error { return s.raw.Close() }
