package replication

import (
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"

	"cdcrelay/internal/timescale"
)

// silenceLimit is how long the server may say nothing before the link counts as dead. A walsender that is busy with
// another table's transaction can be silent for 15 s.
var silenceLimit = timescale.Of(25 * time.Second)

const (
	socketBufferSize = 256 << 10
	// A read below shortRead, while the relay is behind, means that it is waking for every message.
	shortRead = 64 << 10
	// catchUpSilenceLimit applies instead to a stream that starts far behind, before Postgres 16. That walsender says
	// nothing at all while it reads through a table's rewrite, and reconnecting would only make it start again.
	catchUpSilenceLimit = 30 * time.Minute
)

// pacing is how a relay that is behind lets messages gather: it pauses after a short read.
type pacing struct {
	pause time.Duration
	// bytesBetween is the least that is read between two pauses. It bounds their cost where reads are short for another
	// reason, such as a distant server.
	bytesBetween int
}

var (
	// During the pause the server's kernel uses up what it may send without an acknowledgement. It then joins its many small
	// writes into a few segments, which takes a third off the walsender's work. A fixed receive buffer would get there
	// sooner, but a full one drops packets, and each drop stalls the stream for 200 ms.
	tcpPacing = pacing{pause: 20 * time.Millisecond, bytesBetween: 1 << 20}
	// A Unix socket joins nothing, and holds so few messages that a long pause would stop the sender.
	unixPacing = pacing{pause: 500 * time.Microsecond}
)

// socket reads in large pieces, beneath any TLS. The walsender sends every message by itself,
// and a reader that wakes for each one slows both ends.
type socket struct {
	net.Conn
	// streaming is atomic because pgconn may read from another goroutine while it still has the connection.
	streaming atomic.Bool

	buffer, unread []byte
	// behind allows a pause that lets messages gather. It would only add delay to a relay that has caught up.
	behind         bool
	lastWasShort   bool
	pacing         pacing
	readSincePause int
	maxSilence     time.Duration
}

func socketUnder(conn net.Conn) *socket {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return conn.(*socket)
}

func (s *socket) Read(into []byte) (int, error) {
	if !s.streaming.Load() {
		return s.Conn.Read(into)
	}
	if len(s.unread) == 0 {
		if err := s.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *socket) fill() error {
	if s.behind && s.lastWasShort && s.readSincePause >= s.pacing.bytesBetween {
		time.Sleep(s.pacing.pause)
		s.readSincePause = 0
	}
	if err := s.SetReadDeadline(time.Now().Add(s.maxSilence)); err != nil {
		return err
	}
	n, err := s.Conn.Read(s.buffer)
	s.unread, s.lastWasShort = s.buffer[:n], n < shortRead
	s.readSincePause += n
	return err
}

func (s *socket) startStreaming(maxSilence time.Duration) {
	s.buffer, s.maxSilence = make([]byte, socketBufferSize), maxSilence
	s.pacing = tcpPacing
	if s.RemoteAddr().Network() == "unix" {
		s.pacing = unixPacing
	}
	s.streaming.Store(true)
}
