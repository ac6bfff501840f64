package checkpoint_test

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"pgregory.net/rapid"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

var modelLimits = checkpoint.Limits{Bytes: 6000, RetryBytes: 3500, BlockBytes: 2500, Unrecorded: 8, Parked: 12, ParkedBytes: 20_000, IdleProbes: 1}

// row is an outbox insert in the model's WAL.
type row struct {
	position event.Position
	// end is set on the last row of a transaction.
	end   event.LSN
	topic string
	key   []byte
	size  int
}

func (r row) holdKey() string {
	if r.key == nil {
		return r.position.String()
	}
	return r.topic + "/" + string(r.key)
}

type storedEvent struct {
	fault   *event.Fault
	request event.Request
}

// world plays Postgres, Kafka and the goroutine that owns the State.
type world struct {
	wal []row
	end event.LSN
	// topicLimit may be below the three topics that rows have.
	topicLimit int
	archive    archiveModel

	// What survives a restart.
	progress  event.Progress
	outcomes  map[event.Position]event.Outcome
	parked    map[event.Position]*storedEvent
	inKafka   map[event.Position]bool
	discarded map[event.Position]bool // an operator asked, whether or not in time
	blocks    []storedBlock

	// What does not.
	state      *checkpoint.State
	cursor     int
	waiting    event.Batch
	queue      []*event.Record
	committing *event.Changes
	fetching   []event.Position
	// reading is where the block that is being read back from the spool must reach past.
	reading *event.Position
	// topicsMended lets a route give a legal name to the rows of the topic "illegal".
	topicsMended bool
}

func newWorld(t *rapid.T) *world {
	w := &world{
		end:       100,
		progress:  event.Progress{Confirmable: 100},
		outcomes:  map[event.Position]event.Outcome{},
		parked:    map[event.Position]*storedEvent{},
		inKafka:   map[event.Position]bool{},
		discarded: map[event.Position]bool{},
	}
	w.topicLimit = rapid.SampledFrom([]int{1, 2, 3, 3}).Draw(t, "topic limit")
	w.archive.limit = rapid.SampledFrom([]int{0, 2000}).Draw(t, "archive limit")
	for range rapid.IntRange(1, 15).Draw(t, "transactions") {
		// A commit may start exactly where the one before it ended.
		commit := w.end + event.LSN(rapid.IntRange(0, 1).Draw(t, "gap"))
		w.end = commit + 10
		for index := range rapid.IntRange(1, 4).Draw(t, "rows") {
			w.wal = append(w.wal, row{
				position: event.Position{LSN: commit, Index: uint32(index)},
				topic:    rapid.SampledFrom([]string{"a", "a", "a", "b", "b", "illegal"}).Draw(t, "topic"),
				key:      rapid.SampledFrom([][]byte{nil, {}, []byte("k"), []byte("k")}).Draw(t, "key"),
				size:     rapid.SampledFrom([]int{1, 1, 1, 900, 9000}).Draw(t, "size"),
			})
		}
		w.wal[len(w.wal)-1].end = w.end
	}
	w.restart(t)
	return w
}

func (w *world) rowAt(position event.Position) row {
	return w.wal[slices.IndexFunc(w.wal, func(r row) bool { return r.position == position })]
}

func (w *world) route(r row) *event.Record {
	record := &event.Record{ID: r.position.String(), Topic: r.topic, Key: r.key}
	record.Position, record.Values = r.position, [][]byte{make([]byte, r.size)}
	if r.topic == "illegal" && !w.topicsMended {
		record.Fault = &event.Fault{Cause: event.IllegalTopic}
	}
	return record
}

func (w *world) storedPositions() []event.Position {
	return slices.SortedFunc(maps.Keys(w.parked), event.Position.Compare)
}

func (w *world) restart(*rapid.T) {
	limits := modelLimits
	limits.Topics = w.topicLimit
	limits.ArchiveBytes, w.archive.held = w.archive.limit, 0
	w.state = checkpoint.New(w.progress, limits)
	w.waiting, w.queue, w.committing, w.fetching, w.reading = event.Batch{}, nil, nil, nil, nil
	for _, position := range w.storedPositions() {
		w.state.Restore(w.route(w.rowAt(position)), w.parked[position].fault)
	}
	w.applyRequests(nil)
	w.cursor = 0
	for w.cursor < len(w.wal) && w.wal[w.cursor].position.LSN < w.progress.Resume() {
		w.cursor++
	}
}

// read takes one row from the stream if there is room for it, and admits one event.
func (w *world) read(t *rapid.T) {
	if spooling := w.state.Spooling(); w.cursor < len(w.wal) && (spooling && !w.state.SpoolFull() || !spooling && len(w.waiting.Records) == 0) {
		batch := event.Batch{Records: []*event.Record{w.route(w.wal[w.cursor])}, Reached: w.wal[w.cursor].end}
		if w.cursor++; spooling {
			w.state.Spool(batch)
		} else {
			w.waiting = batch
		}
	}
	w.admit(t)
}

func (w *world) admit(t *rapid.T) {
	if len(w.waiting.Records) == 0 {
		w.waiting, _ = w.state.NextBatch()
	}
	if len(w.waiting.Records) > 0 {
		if record := w.waiting.Records[0]; !w.state.Settled(record.Position) {
			if _, recorded := w.outcomes[record.Position]; recorded {
				t.Fatalf("%s is in the ledger and is taken again", record.Position)
			}
			if slices.ContainsFunc(w.queue, func(r *event.Record) bool { return r.Position == record.Position }) {
				t.Fatalf("%s is admitted twice", record.Position)
			}
			if w.state.Backpressure(record) != checkpoint.NoBackpressure {
				return
			}
			w.archive.checkAdmission(t)
			if w.state.Admit(record) {
				w.queue = append(w.queue, record)
			}
		}
		w.waiting.Records = w.waiting.Records[1:]
	}
	if len(w.waiting.Records) == 0 {
		w.state.AdvanceTo(w.waiting.Reached)
	}
}

// takeFront removes the oldest queued record of the holdKey of the record at this index.
func (w *world) takeFront(index int) *event.Record {
	holdKey := w.rowAt(w.queue[index].Position).holdKey()
	at := slices.IndexFunc(w.queue, func(r *event.Record) bool { return w.rowAt(r.Position).holdKey() == holdKey })
	front := w.queue[at]
	w.queue = slices.Delete(w.queue, at, at+1)
	return front
}

func (w *world) withdraw(match func(row) bool) (withdrawn []*event.Record) {
	w.queue = slices.DeleteFunc(w.queue, func(r *event.Record) bool {
		matches := match(w.rowAt(r.Position))
		if matches {
			withdrawn = append(withdrawn, r)
		}
		return matches
	})
	return withdrawn
}

func (w *world) pickQueued(t *rapid.T) int {
	return rapid.IntRange(0, len(w.queue)-1).Draw(t, "queued")
}

func (w *world) acknowledge(t *rapid.T) {
	if len(w.queue) > 0 {
		w.deliver(t, w.takeFront(w.pickQueued(t)))
	}
}

func (w *world) deliver(t *rapid.T, record *event.Record) {
	delivered := w.rowAt(record.Position)
	if outcome := w.outcomes[record.Position]; outcome == event.Published || outcome == event.Discarded {
		t.Fatalf("%s is sent although the ledger has it as %s", record.Position, outcome)
	}
	for _, earlier := range w.wal {
		if earlier.holdKey() == delivered.holdKey() && earlier.position.Before(record.Position) &&
			!w.inKafka[earlier.position] && !w.discarded[earlier.position] {
			t.Fatalf("%s overtook %s", record.Position, earlier.position)
		}
	}
	w.inKafka[record.Position] = true
	w.archive.held += delivered.size
	w.state.Acknowledge(record)
}

func (w *world) refuse(t *rapid.T) {
	if len(w.queue) == 0 {
		return
	}
	refused := w.takeFront(w.pickQueued(t))
	holdKey := w.rowAt(refused.Position).holdKey()
	behind := w.withdraw(func(r row) bool { return r.holdKey() == holdKey })
	w.state.Refuse(refused, &event.Fault{Cause: event.TooLarge}, behind)
}

func (w *world) loseTopic(t *rapid.T) {
	if len(w.queue) == 0 {
		return
	}
	topic := w.queue[w.pickQueued(t)].Topic
	if w.state.Stuck(topic, rapid.SampledFrom([]time.Duration{0, 3 * time.Second, time.Minute}).Draw(t, "for")) {
		w.state.ParkTopic(topic, &event.Fault{Cause: event.TopicMissing}, w.withdraw(func(r row) bool { return r.topic == topic }))
	}
}

func (w *world) writerIdle() bool {
	return w.committing == nil && w.fetching == nil && w.reading == nil
}

func (w *world) beginCommit(*rapid.T) {
	if w.writerIdle() {
		changes := w.state.TakeChanges()
		w.committing = &changes
	}
}

func (w *world) finishCommit(t *rapid.T) {
	changes := w.committing
	if changes == nil {
		return
	}
	for _, parked := range changes.Parked {
		w.outcomes[parked.Position] = event.Parked
		if w.parked[parked.Position] != nil {
			t.Fatalf("%s is parked twice", parked.Position)
		}
		w.parked[parked.Position] = &storedEvent{fault: parked.Fault}
	}
	for _, blame := range changes.FailedAgain {
		blamed := w.parked[blame.Position]
		blamed.fault = blame.Fault
		if blamed.request == event.Retry {
			blamed.request = ""
		}
	}
	for _, receipt := range changes.Published {
		w.outcomes[receipt.Position] = event.Published
		w.archive.commit(t, receipt, w.rowAt(receipt.Position))
	}
	for _, position := range changes.Unparked {
		delete(w.parked, position)
	}
	for _, position := range changes.Discarded {
		if !w.discarded[position] {
			t.Fatalf("%s is discarded unasked", position)
		}
		w.outcomes[position] = event.Discarded
		delete(w.parked, position)
	}
	if changes.Progress.Confirmable < w.progress.Confirmable {
		t.Fatalf("confirmable went back to %s", changes.Progress.Confirmable)
	}
	w.commitSpool(t, *changes)
	w.progress, w.committing = changes.Progress, nil
	w.state.Committed()
}

func (w *world) beginFetch(*rapid.T) {
	if w.writerIdle() && !w.state.ParkingChanged() {
		w.fetching = w.state.NextRetries()
	}
}

func (w *world) finishFetch(t *rapid.T) {
	for _, position := range w.fetching {
		if w.parked[position] == nil {
			t.Fatalf("%s is fetched but not stored", position)
		}
		if record := w.route(w.rowAt(position)); w.state.Resend(record) {
			w.queue = append(w.queue, record)
		}
	}
	w.fetching = nil
}

func (w *world) request(t *rapid.T) {
	if len(w.parked) == 0 {
		return
	}
	position := rapid.SampledFrom(w.storedPositions()).Draw(t, "parked event")
	if !w.discarded[position] {
		w.parked[position].request = rapid.SampledFrom([]event.Request{event.Retry, event.Retry, event.Discard}).Draw(t, "request")
		w.discarded[position] = w.parked[position].request == event.Discard
	}
}

func (w *world) applyRequests(*rapid.T) {
	requests := event.Requests{}
	for _, position := range slices.SortedFunc(maps.Keys(w.parked), event.Position.Compare) {
		request := w.parked[position].request
		requests[request] = append(requests[request], position)
	}
	w.state.Apply(requests)
}

// check holds after every step.
func (w *world) check(t *rapid.T) {
	w.checkSpool(t)
	parkedBytes := 0
	for _, r := range w.wal {
		outcome, recorded := w.outcomes[r.position]
		switch {
		case !recorded && r.position.LSN < w.progress.Confirmable:
			t.Fatalf("the slot may move to %s, past the unsettled %s", w.progress.Confirmable, r.position)
		case outcome == event.Published && !w.inKafka[r.position]:
			t.Fatalf("%s is recorded as published, and is not in Kafka", r.position)
		case (outcome == event.Parked) != (w.parked[r.position] != nil):
			t.Fatalf("%s is %s, and the dead letters disagree", r.position, outcome)
		case outcome == event.Parked:
			parkedBytes += r.size
		}
	}
	if len(w.parked) > modelLimits.Parked || parkedBytes > modelLimits.ParkedBytes {
		t.Fatalf("parking passed its cap: %d events of %d bytes", len(w.parked), parkedBytes)
	}
	if position, missed := w.state.Missed(); missed {
		t.Fatalf("%s is reported missing from a whole stream", position)
	}
	topics := map[string]bool{}
	for _, record := range w.queue {
		topics[record.Topic] = true
	}
	if len(topics) > w.topicLimit {
		t.Fatalf("the publisher has the topics %v", topics)
	}
	const largestEvent = 9000 + 1024
	if cost := w.queuedCost(); cost > max(modelLimits.Bytes, largestEvent)+modelLimits.RetryBytes+largestEvent {
		t.Fatalf("%d bytes are queued", cost)
	}
}

func (w *world) queuedCost() (cost int) {
	for _, record := range w.queue {
		cost += checkpoint.Cost(record)
	}
	return cost
}

// heal mends Kafka and the settings, retries what is refused, and lets everything run.
func (w *world) heal(t *rapid.T) {
	w.topicsMended = true
	for range 4*len(w.wal) + 8 {
		for _, stored := range w.parked {
			if stored.request == "" && stored.fault.Cause != event.Held && !stored.fault.Cause.OfTopic() {
				stored.request = event.Retry
			}
		}
		w.finishCommit(t)
		w.finishFetch(t)
		w.finishReadBack(t)
		w.applyRequests(t)
		w.state.Probe()
		w.beginCommit(t)
		w.finishCommit(t)
		w.beginFetch(t)
		w.finishFetch(t)
		w.beginReadBack(t)
		w.finishReadBack(t)
		w.read(t)
		for len(w.queue) > 0 {
			w.deliver(t, w.takeFront(0))
		}
		w.check(t)
	}
	w.beginCommit(t)
	w.finishCommit(t)
}

func (w *world) String() string {
	return fmt.Sprintf("read %d of %d, %d parked, %d queued, progress %+v", w.cursor, len(w.wal), len(w.parked), len(w.queue), w.progress)
}
