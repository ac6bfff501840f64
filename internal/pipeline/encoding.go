package pipeline

import (
	"context"
	"slices"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/registry"
	"cdcrelay/publish"
)

// Encoder writes values under the schemas of a registry. registry.Registry implements it, and documents the methods.
type Encoder interface {
	Try(record *event.Record, read time.Time) registry.Result
	Has(subject string) bool
	Recheck(subject string)
	Fetched() <-chan struct{}
	Run(ctx context.Context)
}

// encoding is a Publisher that encodes each record with a Subject, and then passes it on to the real one.
//
// Every record comes through here, whether it is from the stream, the spool, the table or a retry. One that must wait for
// the registry waits here, with the later records of its key. To the loop it is a record that the broker has not answered
// for, so the slot stays behind it, it counts against the memory budget, and it is spooled if the WAL grows too large.
// An unfit record goes on with its Fault, and the publisher refuses it in its key's order.
//
// Encoded values have a budget of their own, since their size is not known when a record is admitted.
type encoding struct {
	publish.Publisher
	encoder Encoder
	// transactions is the Publisher again if delivery is exactly-once, or else nil. No record then overtakes a held one, so
	// that database transactions stay whole.
	transactions publish.Transactional

	// held records have been tried, and fresh ones have not. Both are in the order of Enqueue, and the held are older.
	held, fresh []queuedRecord
	// heldKeys has at least the keys of the held records.
	heldKeys map[topicKey]bool
	// crowded is set while the held records keep others from being read.
	crowded bool

	// passed counts the records that the Publisher has yet to report. Their encoded values take passedBytes.
	passed, passedBytes, byteLimit int
}

type topicKey struct{ topic, key string }

type queuedRecord struct {
	*event.Record
	read time.Time
	// why is what a held record waits for. It is nil if that is only an earlier record.
	why *event.Obstacle
	// endsTransaction is set if a boundary was marked after the record.
	endsTransaction bool
}

// withEncoding puts an encoding in front of the publisher, and returns it together with the Publisher to use.
func withEncoding(publisher publish.Publisher, encoder Encoder, byteLimit int) (*encoding, publish.Publisher) {
	e := &encoding{Publisher: publisher, encoder: encoder, heldKeys: map[topicKey]bool{}, byteLimit: byteLimit}
	if transactions, ok := publisher.(publish.Transactional); ok {
		e.transactions = transactions
		return e, transactionalEncoding{transactions, e}
	}
	return e, e
}

func (e *encoding) Enqueue(record *event.Record) {
	e.fresh = append(e.fresh, queuedRecord{Record: record, read: time.Now()})
}

// Send encodes the fresh records, as far as there is room for their values, and passes on those that need not wait.
func (e *encoding) Send() {
	done := 0
	for ; done < len(e.fresh) && e.passedBytes < e.byteLimit; done++ {
		next := &e.fresh[done]
		if next.why = nil; e.followsHeld(next.Record) || !e.encode(next) {
			e.hold(*next)
			continue
		}
		e.passed++
		e.Publisher.Enqueue(next.Record)
		if next.endsTransaction {
			e.transactions.MarkBoundary()
		}
	}
	e.fresh = slices.Delete(e.fresh, 0, done)
	// A database transaction whose values alone fill the budget is published in parts, like one whose rows do.
	if e.transactions != nil && len(e.fresh) > 0 && e.transactions.AwaitingBoundary() == e.passed {
		e.transactions.MarkBoundary()
	}
	e.Publisher.Send()
}

func (e *encoding) hold(next queuedRecord) {
	e.held = append(e.held, next)
	if next.Key != nil {
		e.heldKeys[topicKey{next.Topic, string(next.Key)}] = true
	}
	if next.why == nil && next.Subject != "" {
		e.encoder.Has(next.Subject) // Its own subject is fetched meanwhile, so that the waits for several do not add up.
	}
}

func (e *encoding) followsHeld(record *event.Record) bool {
	return len(e.held) > 0 && (e.transactions != nil || record.Key != nil && e.heldKeys[topicKey{record.Topic, string(record.Key)}])
}

// encode gives the record its final value or a Fault. If it returns false, the record is unchanged and has to wait.
func (e *encoding) encode(next *queuedRecord) bool {
	if next.Subject == "" {
		return true
	}
	result := registry.Result{Fault: next.Fault}
	if next.Fault == nil {
		result = e.encoder.Try(next.Record, next.read)
	}
	if fault := result.Fault; fault != nil && fault.Cause.OfSubject() && !checkpoint.GraceOver(result.MissingFor, e.crowded) {
		result.Wait = &event.Obstacle{Cause: event.WaitCause(fault.Cause), Detail: "events wait for a schema, and will be parked if it stays so", Fix: fault.Detail}
	}
	if next.why = result.Wait; next.why != nil {
		return false
	}
	next.Value, next.Fault = result.Value, result.Fault
	e.passedBytes += cap(next.Value)
	return true
}

// tryAgain has the next Send try the held records again.
func (e *encoding) tryAgain() {
	if len(e.held) > 0 {
		e.held, e.fresh = nil, append(e.held, e.fresh...)
	}
	clear(e.heldKeys)
}

// Handle adds to each refusal the later records of its key that are still here, as the contract demands.
func (e *encoding) Handle(reply publish.Reply) (publish.Report, error) {
	report, err := e.Publisher.Handle(reply)
	e.release(report.Acknowledged...)
	if len(report.Refused) == 0 {
		return report, err
	}
	refused := map[topicKey]*publish.Refusal{}
	for i := range report.Refused {
		refusal := &report.Refused[i]
		e.release(refusal.Record)
		e.release(refusal.Behind...)
		if refusal.Record.Key != nil {
			refused[topicKey{refusal.Record.Topic, string(refusal.Record.Key)}] = refusal
		}
	}
	e.remove(func(record *event.Record) bool {
		ahead := refused[topicKey{record.Topic, string(record.Key)}]
		if ahead == nil || record.Key == nil {
			return false
		}
		ahead.Behind = append(ahead.Behind, record)
		return true
	})
	return report, err
}

func (e *encoding) Withdraw(topic string) []*event.Record {
	records := e.Publisher.Withdraw(topic)
	e.release(records...)
	e.remove(func(record *event.Record) bool {
		if record.Topic == topic {
			records = append(records, record)
		}
		return record.Topic == topic
	})
	return records
}

// release drops the encoded values of records that the Publisher is done with. The ledger, the spool and parking need only their rows.
func (e *encoding) release(records ...*event.Record) {
	e.passed -= len(records)
	for _, record := range records {
		if record.Subject != "" {
			e.passedBytes -= cap(record.Value)
			record.Value = nil
		}
	}
}

// remove takes out the queued records that take returns true for, calling it in their order. A boundary after such a record
// moves to the one before it.
func (e *encoding) remove(take func(*event.Record) bool) {
	var previous *queuedRecord
	for _, queue := range []*[]queuedRecord{&e.held, &e.fresh} {
		kept := (*queue)[:0]
		for _, next := range *queue {
			switch {
			case !take(next.Record):
				kept = append(kept, next)
				previous = &kept[len(kept)-1]
			case next.endsTransaction && previous != nil:
				previous.endsTransaction = true
			case next.endsTransaction:
				e.transactions.MarkBoundary()
			}
		}
		clear((*queue)[len(kept):])
		*queue = kept
	}
}

// obstacle says what the oldest unsettled event waits for, or returns nil if that is not the registry.
func (e *encoding) obstacle(oldest event.Position) *event.Obstacle {
	holdsOldest := slices.ContainsFunc(e.held, func(held queuedRecord) bool { return held.Position == oldest })
	// In exactly-once delivery, the oldest may be waiting for a held record of its own transaction.
	if !holdsOldest && (e.transactions == nil || e.transactions.AwaitingBoundary() < e.passed) {
		return nil
	}
	for _, held := range e.held {
		if held.why != nil {
			return held.why
		}
	}
	return nil
}

// transactionalEncoding keeps each boundary in its place among the queued records.
type transactionalEncoding struct {
	publish.Transactional
	encoding *encoding
}

func (t transactionalEncoding) Enqueue(record *event.Record) { t.encoding.Enqueue(record) }

func (t transactionalEncoding) Send() { t.encoding.Send() }

func (t transactionalEncoding) Handle(reply publish.Reply) (publish.Report, error) {
	return t.encoding.Handle(reply)
}

func (t transactionalEncoding) Withdraw(topic string) []*event.Record {
	return t.encoding.Withdraw(topic)
}

func (t transactionalEncoding) MarkBoundary() {
	for _, queue := range [][]queuedRecord{t.encoding.fresh, t.encoding.held} {
		if len(queue) > 0 {
			queue[len(queue)-1].endsTransaction = true
			return
		}
	}
	t.Transactional.MarkBoundary()
}

func (t transactionalEncoding) AwaitingBoundary() (count int) {
	for _, queue := range [][]queuedRecord{t.encoding.fresh, t.encoding.held} {
		for i := len(queue) - 1; i >= 0; i-- {
			if queue[i].endsTransaction {
				return count
			}
			count++
		}
	}
	return count + t.Transactional.AwaitingBoundary()
}

// schemasFetched signals when held records are worth another try. It never does without a registry.
func (l *loop) schemasFetched() <-chan struct{} {
	if l.encoding == nil {
		return nil
	}
	return l.encoding.encoder.Fetched()
}

// retryHeld tries again the records that wait for the registry. The loop calls it after each fetch, and at each tick.
func (l *loop) retryHeld() {
	if l.encoding != nil {
		l.encoding.crowded = l.backpressure == checkpoint.BudgetFull && len(l.encoding.held) > l.encoding.passed
		l.encoding.tryAgain()
	}
}

// recheckSubject comes before a parked record's retry.
func (l *loop) recheckSubject(record *event.Record) {
	if record.Subject != "" {
		l.encoding.encoder.Recheck(record.Subject)
	}
}

// probeSubjects retries the events that were parked for a subject which has since appeared. Without a registry they need none.
func (l *loop) probeSubjects() {
	l.state.SubjectsFound(slices.DeleteFunc(l.state.AwaitedSubjects(), func(subject string) bool {
		return subject != "" && !l.encoding.encoder.Has(subject)
	}))
}
