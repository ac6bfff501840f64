package pipeline

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/checkpoint"
	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
	"cdcrelay/route"
)

const (
	outboxOID = 7
	payload   = "planted-payload"
	// commitSize is how far the end of a transaction is past its commit LSN.
	commitSize = 48
)

var errStopped = errors.New("stopped by the test")

// turn guards the fakes. The test holds it except while it waits, and the pipeline takes it for each call to a fake.
type turn struct{ mu sync.Mutex }

func (t *turn) lock() (unlock func()) {
	t.mu.Lock()
	return t.mu.Unlock
}

// world is a pipeline between a fake Postgres and a fake broker, on synctest's clock. Each of its actions returns once
// the pipeline has done all that it can, so a test may then read and change the fakes.
type world struct {
	*testing.T
	*turn
	pipeline Pipeline
	job      Job
	hooks    StreamHooks
	stream   *fakeStream
	db       *fakePostgres
	broker   *fakeBroker
	logged   strings.Builder
	level    slog.LevelVar

	cancel context.CancelCauseFunc
	ended  chan error
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		turn := new(turn)
		defer turn.lock()()
		w := &world{T: t, turn: turn, ended: make(chan error, 1), broker: &fakeBroker{turn: turn, replies: make(chan publish.Reply)}}
		w.stream = &fakeStream{turn: turn, messages: make(chan []byte, 1000), closed: make(chan struct{})}
		w.db = &fakePostgres{turn: turn, stream: w.stream, standbys: replication.Standbys{Flushed: 1000, Replicated: 1000}}
		w.job = Job{Mode: Live, Monitor: new(Monitor), Reader: &Reader{stream: w.stream, decoder: decode.New(1, outboxOID)}}
		w.pipeline = Pipeline{
			Ledger: w.db, Server: w.db, Head: &store.Head{ClusterID: "cluster"}, Broker: string(ForBroker), Publisher: w.broker,
			Limits: checkpoint.DefaultLimits(), Timeouts: DefaultTimeouts(),
			Log: slog.New(slog.NewTextHandler(&w.logged, &slog.HandlerOptions{Level: &w.level})),
			NewRouter: func() (*route.Router, error) {
				return route.New(route.Settings{Topic: "orders", IDColumn: "id", KeyColumn: "key", PayloadColumn: "payload"}, "relay")
			},
		}
		test(w)
	})
}

func (w *world) start() {
	if w.job.Source == nil {
		w.job.Source = FromStream(w.job.Reader, Forever, w.hooks)
	}
	var ctx context.Context
	var running sync.WaitGroup
	ctx, w.cancel = context.WithCancelCause(w.Context())
	running.Go(func() { w.ended <- w.pipeline.Run(ctx, w.job) })
	w.Cleanup(running.Wait)

	relation := pgoutput("R", uint32(outboxOID), "public\x00outbox\x00d", uint16(3))
	for _, name := range []string{"id", "key", "payload"} {
		relation = append(relation, pgoutput("\x00", name, "\x00", uint32(pgtype.TextOID), int32(-1))...)
	}
	w.send(relation)
}

// pgoutput lays out fields as the protocol does.
func pgoutput(fields ...any) (out []byte) {
	for _, field := range fields {
		if text, ok := field.(string); ok {
			field = []byte(text)
		}
		out, _ = binary.Append(out, binary.BigEndian, field)
	}
	return out
}

func (w *world) send(message []byte) {
	w.stream.messages <- message
	w.tick(0)
}

// begin starts a transaction that commits at lsn. The bubble's clock starts at Postgres's epoch.
func (w *world) begin(lsn event.LSN) {
	w.send(pgoutput("B", uint64(lsn), time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).Microseconds(), uint32(1)))
}

// keyOf gives ids with the same first letter the same key.
func keyOf(id string) string { return "planted-key-" + id[:1] }

func (w *world) insert(ids ...string) {
	for _, id := range ids {
		message := pgoutput("I", uint32(outboxOID), "N", uint16(3))
		for _, value := range []string{id, keyOf(id), payload} {
			message = append(message, pgoutput("t", uint32(len(value)), value)...)
		}
		w.send(message)
	}
}

func (w *world) commit(lsn event.LSN) {
	w.send(pgoutput("C\x00", uint64(lsn), uint64(lsn+commitSize), uint64(0)))
}

func (w *world) transaction(lsn event.LSN, ids ...string) {
	w.begin(lsn)
	w.insert(ids...)
	w.commit(lsn)
}

// keepalive comes after a tick, as the server's do.
func (w *world) keepalive(reached event.LSN) {
	w.tick(1)
	w.stream.reached = reached
	w.send(nil)
}

func tableRow(id string) event.Event {
	columns := []event.Column{{Name: "id", Type: pgtype.TextOID}, {Name: "key", Type: pgtype.TextOID}, {Name: "payload", Type: pgtype.TextOID}}
	return event.Event{Layout: &event.Layout{Columns: columns}, Values: [][]byte{[]byte(id), []byte(keyOf(id)), []byte(payload)}}
}

// tick lets this many ticks go by, and then waits until the pipeline is idle.
func (w *world) tick(times int) {
	w.mu.Unlock()
	defer w.mu.Lock()
	time.Sleep(time.Duration(times) * w.pipeline.Timeouts.Tick)
	synctest.Wait()
}

func (w *world) reply(reply fakeReply) {
	w.broker.replies <- reply
	w.tick(0)
}

// take removes records from those in flight.
func (w *world) take(ids ...string) (records []*event.Record) {
	w.Helper()
	for _, id := range ids {
		at := slices.IndexFunc(w.broker.inFlight, func(r *event.Record) bool { return r.ID == id })
		if at < 0 {
			w.Fatalf("%s is not in flight", id)
		}
		records = append(records, w.broker.inFlight[at])
		w.broker.inFlight = slices.Delete(w.broker.inFlight, at, at+1)
	}
	return records
}

func (w *world) acknowledge(ids ...string) {
	w.Helper()
	w.reply(fakeReply{report: publish.Report{Acknowledged: w.take(ids...)}})
}

func (w *world) refuse(id string, behind ...string) {
	w.Helper()
	refusal := publish.Refusal{Record: w.take(id)[0], Fault: &event.Fault{Cause: event.TooLarge}, Behind: w.take(behind...)}
	w.reply(fakeReply{report: publish.Report{Refused: []publish.Refusal{refusal}}})
}

// request does what `dlq retry` and `dlq discard` do.
func (w *world) request(id string, request event.Request) {
	at := slices.IndexFunc(w.db.parked, func(r *event.Record) bool { return r.ID == id })
	w.db.requests = event.Requests{request: {w.db.parked[at].Position}}
	w.db.signals.Requests++
	w.tick(1)
}

func (w *world) stop() {
	w.cancel(errStopped)
	w.tick(0)
}

// end waits for what Run returns.
func (w *world) end() (err error) {
	w.Helper()
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case err = <-w.ended:
	case <-time.After(time.Minute):
		w.Fatal("the pipeline has not ended")
	}
	return err
}

func (w *world) wantEnd(want error) {
	w.Helper()
	if err := w.end(); !errors.Is(err, want) {
		w.Fatalf("the pipeline ended with %v, want %v", err, want)
	}
}

func want[T comparable](w *world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func idsOf(records []*event.Record) string {
	var ids []string
	for _, record := range records {
		ids = append(ids, record.ID)
	}
	return strings.Join(ids, " ")
}

func (w *world) wantInFlight(ids string) {
	w.Helper()
	want(w, "in flight", idsOf(w.broker.inFlight), ids)
}

func (w *world) wantListed(ids string) {
	w.Helper()
	want(w, "listed in the ledger", strings.Join(w.db.listed, " "), ids)
}

func (w *world) wantConfirmed(lsn event.LSN) {
	w.Helper()
	want(w, "confirmed", w.stream.confirmed, lsn)
}

// fakeStream takes a nil message for a keepalive.
type fakeStream struct {
	*turn
	messages           chan []byte
	closed             chan struct{}
	reached, confirmed event.LSN
}

func (s *fakeStream) Receive() (replication.Message, error) {
	select {
	case data := <-s.messages:
		return replication.Message{Data: data, Reached: s.reached, SentAt: time.Now()}, nil
	case <-s.closed:
		return replication.Message{}, net.ErrClosed
	}
}

func (s *fakeStream) Drained() bool     { return len(s.messages) == 0 }
func (s *fakeStream) SetBehind(bool)    {}
func (s *fakeStream) RequestKeepalive() {}

func (s *fakeStream) Confirm(lsn event.LSN) {
	defer s.lock()()
	s.confirmed = lsn
}

func (s *fakeStream) Close() { close(s.closed) }

// fakePostgres is the Ledger and the Server.
type fakePostgres struct {
	*turn
	stream   *fakeStream
	progress event.Progress
	listed   []string
	parked   []*event.Record
	requests event.Requests
	signals  store.Signals
	delay    store.Delay
	standbys replication.Standbys

	spool     []event.SpoolBlock
	retention replication.Retention
	// restartPoints counts those that the pipeline has asked for.
	restartPoints int

	// outcome, if set, makes each write wait to be told how it ends.
	outcome       chan error
	lockLost      error
	waitCancelled bool
}

func (db *fakePostgres) Commit(ctx context.Context, changes event.Changes) error {
	err := db.Append(ctx, changes)
	defer db.lock()()
	if err == nil {
		db.progress = changes.Progress
		db.spool = append(db.spool, changes.Spooled...)
		db.signals.Spool = db.signals.Spool && !changes.SpoolEnded
	}
	return err
}

func (db *fakePostgres) Append(ctx context.Context, changes event.Changes) error {
	unlock := db.lock()
	outcome := db.outcome
	unlock()
	if outcome != nil {
		select {
		case err := <-outcome:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer db.lock()()
	for _, receipt := range changes.Published {
		db.listed = append(db.listed, receipt.ID)
	}
	gone := slices.Concat(changes.Unparked, changes.Discarded)
	db.parked = slices.DeleteFunc(append(db.parked, changes.Parked...), func(r *event.Record) bool { return slices.Contains(gone, r.Position) })
	return nil
}

func (db *fakePostgres) EachParkedFrom(ctx context.Context, _ event.Position, _ int, visit func(store.ParkedCopy) error) error {
	return db.EachParkedAt(ctx, nil, visit)
}

func (db *fakePostgres) EachParkedAt(_ context.Context, positions []event.Position, visit func(store.ParkedCopy) error) (err error) {
	defer db.lock()()
	for _, r := range db.parked {
		if positions == nil || slices.Contains(positions, r.Position) {
			err = errors.Join(err, visit(store.ParkedCopy{Event: r.Event, Fault: *r.Fault, Topic: r.Topic, Key: r.Key}))
		}
	}
	return err
}

func (db *fakePostgres) ReadSpool(_ context.Context, _ *block.Decoder, from event.Position) (events []event.Event, next event.Position, err error) {
	defer db.lock()()
	at := slices.IndexFunc(db.spool, func(b event.SpoolBlock) bool { return from.Before(b.Next()) })
	if at < 0 {
		return nil, next, &store.SpoolDamage{From: from, Next: db.progress.Spool.Next, Cause: "gone"}
	}
	for _, record := range db.spool[at].Records {
		events = append(events, record.Event)
	}
	return events, db.spool[at].Next(), nil
}

func (db *fakePostgres) Retention(context.Context) (replication.Retention, error) {
	defer db.lock()()
	return db.retention, nil
}

func (db *fakePostgres) LogRestartPoint(context.Context) error {
	defer db.lock()()
	db.restartPoints++
	return nil
}

func (db *fakePostgres) AnyParked(_ context.Context, ids []string, _ int) (bool, error) {
	defer db.lock()()
	return slices.ContainsFunc(db.parked, func(r *event.Record) bool { return slices.Contains(ids, r.ID) }), nil
}

func (db *fakePostgres) Requests(context.Context) (event.Requests, error) {
	defer db.lock()()
	return db.requests, nil
}

func (db *fakePostgres) SetDelay(_ context.Context, delay store.Delay) error {
	defer db.lock()()
	db.delay = delay
	return nil
}

func (db *fakePostgres) Slot(context.Context) (*replication.Slot, error) {
	defer db.lock()()
	return &replication.Slot{ActivePID: 1, Confirmed: db.stream.confirmed}, nil
}

func (db *fakePostgres) Signals(context.Context) (store.Signals, error) {
	defer db.lock()()
	return db.signals, db.lockLost
}
func (db *fakePostgres) Delay(context.Context) (store.Delay, error) {
	defer db.lock()()
	return db.delay, nil
}

func (db *fakePostgres) SetCluster(context.Context, string) error       { return nil }
func (db *fakePostgres) Reroute(context.Context, []*event.Record) error { return nil }

func (db *fakePostgres) Standbys(context.Context) (replication.Standbys, error) {
	defer db.lock()()
	return db.standbys, nil
}
func (db *fakePostgres) WaitsForStandby(context.Context, int32) (bool, error) { return false, nil }

func (db *fakePostgres) Transfer(ctx context.Context, silence time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	return work(ctx)
}

func (db *fakePostgres) WaitWasCancelled() bool {
	defer db.lock()()
	return db.waitCancelled
}

type fakeReply struct {
	report publish.Report
	err    error
}

func (fakeReply) IsReply() {}

// fakeBroker is a publisher that answers only when the test tells it to.
type fakeBroker struct {
	*turn
	queued, inFlight []*event.Record
	replies          chan publish.Reply
}

func (b *fakeBroker) Enqueue(record *event.Record) {
	defer b.lock()()
	b.queued = append(b.queued, record)
}

func (b *fakeBroker) Send() {
	defer b.lock()()
	b.inFlight, b.queued = append(b.inFlight, b.queued...), nil
}

func (b *fakeBroker) Replies() <-chan publish.Reply   { return b.replies }
func (b *fakeBroker) Withdraw(string) []*event.Record { return nil }

func (b *fakeBroker) InFlight() bool {
	defer b.lock()()
	return len(b.inFlight) > 0
}

func (b *fakeBroker) ClusterID() string { return "cluster" }
func (b *fakeBroker) Close()            {}

func (b *fakeBroker) Handle(reply publish.Reply) (publish.Report, error) {
	return reply.(fakeReply).report, reply.(fakeReply).err
}
