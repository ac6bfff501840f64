package pipeline

import (
	"errors"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// transactionalBroker sends only what a boundary has followed. It names each topic entry after its one event.
type transactionalBroker struct {
	*fakeBroker
	awaiting                    []*event.Record
	resumed                     bool
	entries, deleted, recovered []string
}

func (w *world) exactlyOnce() *transactionalBroker {
	broker := &transactionalBroker{fakeBroker: w.broker}
	w.pipeline.Publisher = broker
	return broker
}

func (b *transactionalBroker) Enqueue(record *event.Record) {
	defer b.lock()()
	b.awaiting = append(b.awaiting, record)
}

func (b *transactionalBroker) MarkBoundary() {
	defer b.lock()()
	b.queued, b.awaiting = append(b.queued, b.awaiting...), nil
}
func (b *transactionalBroker) AwaitingBoundary() int {
	defer b.lock()()
	return len(b.awaiting)
}

func (b *transactionalBroker) ResumeAfterFence() {
	defer b.lock()()
	b.resumed = true
}

func (b *transactionalBroker) HasRecovered() bool {
	defer b.lock()()
	return len(b.recovered) > 0
}

func (b *transactionalBroker) RecoveredIDs() []string {
	defer b.lock()()
	return b.recovered
}

func (b *transactionalBroker) DropRecovered() {
	defer b.lock()()
	b.entries, b.recovered = append(b.entries, b.recovered...), nil
}

func (b *transactionalBroker) DeleteTopicEntries(entries publish.TopicEntries) {
	defer b.lock()()
	b.deleted = append(b.deleted, entries...)
}

func (b *transactionalBroker) TakeTopicEntries() (taken publish.TopicEntries) {
	defer b.lock()()
	taken, b.entries = b.entries, nil
	return taken
}

func (b *transactionalBroker) Handle(reply publish.Reply) (publish.Report, error) {
	defer b.lock()()
	report, err := b.fakeBroker.Handle(reply)
	b.entries = append(b.entries, strings.Fields(idsOf(report.Acknowledged))...)
	return report, err
}

var fenced = fakeReply{report: publish.Report{Fenced: true}}

func TestExactlyOnceSendsADatabaseTransactionOnlyWhenItIsComplete(t *testing.T) {
	inWorld(t, func(w *world) {
		w.exactlyOnce()
		w.start()
		w.transaction(100, "a1")
		w.begin(200)
		w.insert("b1", "b2")
		w.keepalive(900)
		w.wantInFlight("a1")
		w.commit(200)
		w.wantInFlight("a1 b1 b2")
	})
}

func TestExactlyOnceSplitsATransactionThatCannotFitInMemory(t *testing.T) {
	inWorld(t, func(w *world) {
		w.exactlyOnce()
		w.pipeline.Limits.Bytes = 2500 // Two events fit.
		w.start()
		w.begin(100)
		w.insert("a1", "a2")
		w.wantInFlight("")
		w.insert("a3")
		w.wantInFlight("a1 a2")
	})
}

func TestExactlyOnceStopsAtOnceWithoutHalfATransaction(t *testing.T) {
	inWorld(t, func(w *world) {
		w.exactlyOnce()
		w.start()
		w.begin(100)
		w.insert("a1")
		w.stop()
		want(w, "pipelines that have ended", len(w.ended), 1)
		w.wantInFlight("")
		w.wantConfirmed(0)
	})
}

func TestExactlyOnceResumesAfterAFenceOnlyWithTheLock(t *testing.T) {
	for _, lockLost := range []error{nil, errors.New("superseded")} {
		inWorld(t, func(w *world) {
			broker := w.exactlyOnce()
			w.start()
			w.db.lockLost = lockLost
			w.reply(fenced)
			want(w, "resumed", broker.resumed, lockLost == nil)
		})
	}
}

func TestTopicEntryIsDeletedOnlyAfterTheCommitThatListsItsEvent(t *testing.T) {
	inWorld(t, func(w *world) {
		broker := w.exactlyOnce()
		w.db.outcome = make(chan error)
		w.start()
		w.transaction(100, "a1", "b1")
		w.acknowledge("a1")
		w.tick(1)
		w.acknowledge("b1")
		want(w, "deleted during the commit", len(broker.deleted), 0)
		w.db.outcome <- nil
		w.tick(0)
		want(w, "deleted", strings.Join(broker.deleted, " "), "a1")
		close(w.db.outcome)
	})
}

func TestRecoveredTopicEntriesStayWhileTheirEventsCanComeAgain(t *testing.T) {
	for _, reason := range []string{"the stream is behind", "the reconciler is busy", "the event is parked"} {
		inWorld(t, func(w *world) {
			broker, busy := w.exactlyOnce(), reason == "the reconciler is busy"
			broker.recovered, w.job.Reconciling = []string{"a1"}, func() bool {
				defer w.lock()()
				return busy
			}
			w.start()
			w.reply(fenced)
			if reason == "the event is parked" {
				w.transaction(100, "a1")
				w.refuse("a1")
			}
			if reason != "the stream is behind" {
				w.keepalive(w.db.standbys.Flushed)
			}
			w.tick(3)
			want(w, "kept while "+reason, len(broker.recovered), 1)

			busy = false
			if len(w.db.parked) > 0 {
				w.request("a1", event.Discard)
			}
			w.keepalive(w.db.standbys.Flushed)
			w.tick(3)
			want(w, "deleted", strings.Join(broker.deleted, " "), "a1")
		})
	}
}
