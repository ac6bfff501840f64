package replication

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// statusInterval is how often the stream tells the server its confirmed position. It does not also answer the server's
// requests for that, because a server that is shutting down repeats them without a pause.
const statusInterval = time.Second

// largeBacklog is how far behind a stream must start to be allowed catchUpSilenceLimit.
const largeBacklog = 256 << 20

// largestPooledBuffer is the largest buffer that pgx reuses. It reads a longer message into a new one, and then lets go of that.
const largestPooledBuffer = 32 << 20

// Message is one message of the stream.
type Message struct {
	// Data is a pgoutput message, valid until the next Receive. It is nil for a keepalive.
	Data []byte
	// Owned is set if Data is a buffer of its own, which the caller may keep.
	Owned bool
	// Reached is set on a keepalive: everything that committed below it has been sent.
	Reached event.LSN
	// SentAt is by the server's clock.
	SentAt time.Time
}

// Stream is a running replication. One goroutine calls Receive, Drained and SetBehind; any may call the rest.
// Status updates go on while nobody reads, so the server does not drop a relay that waits for Kafka.
type Stream struct {
	conn     net.Conn
	socket   *socket
	frontend *pgproto3.Frontend
	// caughtUpAt is where the WAL ended when the stream began.
	caughtUpAt event.LSN

	confirmed atomic.Uint64
	wake      chan struct{}
	closed    chan struct{}
	closing   sync.Once
	reporting sync.WaitGroup
}

// Start streams the transactions that commit at or after from. The Stream takes over the connection.
func (c *Conn) Start(ctx context.Context, slot, publication string, from event.LSN) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	// pglogrepl puts these into the command as they are.
	names := "'" + strings.ReplaceAll(sqltext.Identifier(publication), "'", "''") + "'"
	err := pglogrepl.StartReplication(ctx, c.conn, sqltext.Identifier(slot), pglogrepl.LSN(from), pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names " + names},
	})
	if err != nil {
		return nil, fmt.Errorf("starting to stream from the slot %s: %w", slot, err)
	}

	maxSilence := silenceLimit
	// Only the rewrite of a large table keeps the server silent for long, and that leaves a large backlog.
	if MajorVersion(c.conn) < 16 && c.Flushed > from+largeBacklog {
		maxSilence = catchUpSilenceLimit
	}
	// pgconn is not safe for a reader and a writer at once. The connection beneath it is.
	raw, err := c.conn.Hijack()
	if err != nil {
		return nil, err
	}
	c.socket.startStreaming(maxSilence)
	s := &Stream{conn: raw.Conn, socket: c.socket, frontend: raw.Frontend, caughtUpAt: c.Flushed}
	s.wake, s.closed = make(chan struct{}, 1), make(chan struct{})
	s.reporting.Go(s.report)
	return s, nil
}

// Receive waits for the next message. It fails once the server has been silent for too long.
func (s *Stream) Receive() (Message, error) {
	for {
		received, err := s.frontend.Receive()
		if err != nil {
			return Message{}, fmt.Errorf("reading the replication stream: %w", err)
		}
		switch received := received.(type) {
		case *pgproto3.CopyData:
			message, err := parseCopyData(received.Data)
			message.Owned = len(received.Data) > largestPooledBuffer
			if message.Reached >= s.caughtUpAt {
				s.socket.maxSilence = silenceLimit
			}
			return message, err
		case *pgproto3.ErrorResponse:
			return Message{}, explainStream(pgconn.ErrorResponseToPgError(received))
		case *pgproto3.NoticeResponse:
			// From Postgres 18 a missing publication is a mere warning, and the rows are skipped.
			// The warning about a standby that is down has the same code, and comes from elsewhere.
			if received.Code == pgerrcode.ObjectNotInPrerequisiteState && received.File == "pgoutput.c" {
				return Message{}, missingPublication(received.Message)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return Message{}, errors.New("the server ended the replication stream")
		}
	}
}

func parseCopyData(data []byte) (Message, error) {
	switch {
	case len(data) > 0 && data[0] == pglogrepl.XLogDataByteID:
		wal, err := pglogrepl.ParseXLogData(data[1:])
		return Message{Data: wal.WALData, SentAt: wal.ServerTime}, err
	case len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		return Message{Reached: event.LSN(keepalive.ServerWALEnd), SentAt: keepalive.ServerTime}, err
	}
	return Message{}, errors.New("the replication stream holds a message of an unknown kind")
}

func missingPublication(message string) error {
	return GapProblem("the slot holds WAL from a time when the publication did not exist (%s)", message)
}

func explainStream(answer *pgconn.PgError) error {
	if found := RowTooLarge(answer); found != nil {
		found.Kind = problem.Gap
		return UnsendableRow{found}
	}
	switch answer.Code {
	case pgerrcode.UndefinedObject:
		return missingPublication(answer.Message)
	case pgerrcode.UntranslatableCharacter, pgerrcode.CharacterNotInRepertoire:
		return problem.New(problem.Gap, "an outbox row holds a character that has no UTF-8 form (%s)", answer.Message).
			WithFix("correct that row in the table, then run `cdcrelay recover`")
	}
	return fmt.Errorf("reading the replication stream: %w", answer)
}

// UnsendableRow ends a stream at a row that is too large. A stream that starts after that row's transaction works.
type UnsendableRow struct{ error }

func (e UnsendableRow) Unwrap() error { return e.error }

// RowTooLarge returns the problem if an error says that Postgres cannot print a row, or nil. The text of a row, in which a
// bytea takes twice its size, must stay below 1 GB.
func RowTooLarge(answer *pgconn.PgError) *problem.Error {
	// The first message is never translated, and has no code of its own.
	if !strings.HasPrefix(answer.Message, "invalid memory alloc request size") &&
		(answer.Code != pgerrcode.ProgramLimitExceeded || answer.Routine != "enlargeStringInfo") {
		return nil
	}
	return problem.New(problem.Setup, "an outbox row is too large for Postgres to send: its text, in which a bytea takes twice its size, "+
		"passes 1 GB, so the row must be shortened (%s)", answer.Message).
		WithFix("find the row whose octet_length(<payload column>) is above 500000000, and UPDATE it to a smaller payload, such as a reference " +
			"to the data. Then run `cdcrelay recover`, which publishes it and the events behind it")
}

// Drained reports whether the next Receive will have to wait for the network.
func (s *Stream) Drained() bool {
	return s.frontend.ReadBufferLen() == 0 && len(s.socket.unread) == 0
}

// SetBehind says whether the stream is working through a backlog, where throughput matters more than delay.
func (s *Stream) SetBehind(behind bool) {
	s.socket.behind = behind
}

// Confirm lets the slot move to lsn: no transaction that commits below it will be sent again.
func (s *Stream) Confirm(lsn event.LSN) {
	if s.confirmed.Swap(uint64(lsn)) == uint64(lsn) {
		return
	}
	s.RequestKeepalive()
}

// RequestKeepalive sends a status update now, which the server answers with a keepalive.
func (s *Stream) RequestKeepalive() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// report sends status updates until the stream is closed.
func (s *Stream) report() {
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	for {
		// A broken link shows up in Receive, which has the server's reason.
		if _, err := s.conn.Write(statusUpdate(s.confirmed.Load())); err != nil {
			return
		}
		select {
		case <-ticker.C:
		case <-s.wake:
		case <-s.closed:
			return
		}
	}
}

// statusUpdate builds the message that confirms lsn, or nothing if that is 0. It always asks for a reply, so that a quiet
// link can be told from a dead one. pglogrepl cannot be used here, because it sends through pgconn.
func statusUpdate(lsn uint64) []byte {
	const length = 4 + 1 + 4*8 + 1
	frame := []byte{'d', 0, 0, 0, length, pglogrepl.StandbyStatusUpdateByteID}
	for range 3 { // written, flushed, applied
		frame = binary.BigEndian.AppendUint64(frame, lsn)
	}
	sincePostgresEpoch := time.Since(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC))
	frame = binary.BigEndian.AppendUint64(frame, uint64(sincePostgresEpoch.Microseconds()))
	return append(frame, 1)
}

// Close lets go of the slot, and fails any Receive. It may be called more than once.
func (s *Stream) Close() {
	s.closing.Do(func() {
		close(s.closed)
		// Close the socket beneath TLS, because closing TLS would first wait to write to a server that may be silent.
		_ = s.socket.Close()
		s.reporting.Wait()
	})
}
