package kafka

import (
	"bytes"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

const patience = 30 * time.Second

// driver calls a publisher as the relay does, and checks on every report that each key is reported in order.
type driver struct {
	publish.Publisher
	// txn is the same publisher in exactly-once mode, and otherwise nil.
	txn publish.Transactional
	// inner is for the few tests that wait for a state that the contract does not show.
	inner *Publisher
	// By default, the driver marks a boundary after each record and answers each fence. These turn that off.
	withoutBoundary, staysFenced bool
	fences                       int

	t         *testing.T
	log       logBuffer
	clusterID string
	patience  time.Duration

	enqueued int
	open     map[topicKey][]*event.Record

	acknowledged []*event.Record
	refused      []publish.Refusal
	unavailable  []publish.UnavailableTopic
	err          error
	// obstacles has the latest of each cause that a report has named.
	obstacles map[event.WaitCause]event.Obstacle
}

// topicKey names what is ordered. A record without a key is ordered only with itself.
type topicKey struct {
	topic, key, keylessID string
}

func keyOf(record *event.Record) topicKey {
	if record.Key == nil {
		return topicKey{topic: record.Topic, keylessID: record.ID}
	}
	return topicKey{topic: record.Topic, key: string(record.Key)}
}

func (f *fake) drive(adjustments ...func(*Options, *timing)) *driver {
	return newDriver(f.t, fakeID, f.ListenAddrs(), adjustments...)
}

func newDriver(t *testing.T, clusterID string, brokers []string, adjustments ...func(*Options, *timing)) *driver {
	d := &driver{t: t, clusterID: clusterID, patience: patience, open: map[topicKey][]*event.Record{}, obstacles: map[event.WaitCause]event.Obstacle{}}
	options, timing := Options{Brokers: brokers, Log: slog.New(slog.NewTextHandler(&d.log, nil))}, defaultTiming
	for _, adjust := range adjustments {
		adjust(&options, &timing)
	}
	var err error
	d.inner, err = newPublisher(options, timing)
	must(t, err)
	d.Publisher = d.inner.contract()
	d.txn, _ = d.Publisher.(publish.Transactional)
	t.Cleanup(d.Close)
	return d
}

// inEachMode runs a test of the contract against each kind of publisher. Such a test must not use driver.inner.
func inEachMode(t *testing.T, test func(t *testing.T, mode func(*Options, *timing))) {
	t.Run("at least once", func(t *testing.T) { test(t, func(*Options, *timing) {}) })
	t.Run("exactly once", func(t *testing.T) { test(t, exactlyOnce) })
}

const shortCreation = 200 * time.Millisecond

func warnSoon(_ *Options, timing *timing) { timing.creation = shortCreation }

func retrySoon(_ *Options, timing *timing) { timing.retry = time.Millisecond }

func refreshOften(_ *Options, timing *timing) { timing.refresh = 30 * time.Millisecond }

func giveUpSoon(_ *Options, timing *timing) {
	timing.read, timing.lookup = 500*time.Millisecond, 500*time.Millisecond
}

// add enqueues a record whose id counts from 0.
func (d *driver) add(topic, key string, size int) *event.Record {
	return d.addRecord(&event.Record{Topic: topic, Key: []byte(key), Value: make([]byte, size)})
}

func (d *driver) addRecord(record *event.Record) *event.Record {
	record.ID = strconv.Itoa(d.enqueued)
	record.Headers = append([]event.Header{{Key: []byte("id"), Value: []byte(record.ID)}}, record.Headers...)
	d.enqueued++
	d.open[keyOf(record)] = append(d.open[keyOf(record)], record)
	d.Enqueue(record)
	if d.txn != nil && !d.withoutBoundary {
		d.txn.MarkBoundary()
	}
	return record
}

func (d *driver) reported(records ...*event.Record) {
	d.t.Helper()
	for _, record := range records {
		key := keyOf(record)
		open := d.open[key]
		if len(open) == 0 || open[0] != record {
			d.t.Fatalf("record %s is reported out of turn; open for its key: %v", record.ID, ids(open))
		}
		if d.open[key] = open[1:]; len(open) == 1 {
			delete(d.open, key)
		}
	}
}

func (d *driver) handle(reply publish.Reply) {
	d.t.Helper()
	var report publish.Report
	report, d.err = d.Handle(reply)
	d.reported(report.Acknowledged...)
	for _, refusal := range report.Refused {
		d.reported(refusal.Record)
		d.reported(refusal.Behind...)
		if open := d.open[keyOf(refusal.Record)]; len(open) > 0 {
			d.t.Fatalf("records %v stay queued behind the refused %s", ids(open), refusal.Record.ID)
		}
	}
	if len(report.Acknowledged) > 0 && d.ClusterID() != d.clusterID {
		d.t.Fatalf("cluster id %q at an acknowledgement", d.ClusterID())
	}
	d.acknowledged = append(d.acknowledged, report.Acknowledged...)
	d.refused = append(d.refused, report.Refused...)
	d.unavailable = append(d.unavailable, report.Unavailable...)
	if report.Blockage != nil {
		d.obstacles[report.Blockage.Cause] = report.Blockage.Obstacle
	}
	if report.Slowdown != nil {
		d.obstacles[report.Slowdown.Cause] = report.Slowdown.Obstacle
	}
	if report.Fenced {
		d.fences++
		if !d.staysFenced {
			d.txn.ResumeAfterFence()
		}
	}
}

// until runs the publisher up to the reply that makes done true.
func (d *driver) until(what string, done func() bool) {
	d.t.Helper()
	deadline := time.After(d.patience)
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for !done() {
		must(d.t, d.err)
		d.Send()
		for waiting := true; waiting; {
			select {
			case reply := <-d.Replies():
				d.handle(reply)
				waiting = false
			case <-poll.C:
				// No Send here, so that a publisher which forgets to ask for a turn hangs.
				waiting = !done()
			case <-deadline:
				d.t.Fatalf("still waiting for %s; log:\n%s", what, &d.log)
			}
		}
	}
}

func (d *driver) drain() {
	d.t.Helper()
	d.until("every record to be reported", func() bool { return len(d.open) == 0 })
}

func (d *driver) untilLogged(text string) {
	d.t.Helper()
	d.until("the log to say "+text, func() bool { return d.log.count(text) > 0 })
}

func (d *driver) untilUnavailableFor(least time.Duration) publish.UnavailableTopic {
	d.t.Helper()
	d.unavailable = nil
	d.until("an unavailable topic", func() bool { return len(d.unavailable) > 0 && d.unavailable[len(d.unavailable)-1].For >= least })
	return d.unavailable[len(d.unavailable)-1]
}

func (d *driver) wantSetupProblem(mentions ...string) {
	d.t.Helper()
	d.until("an error", func() bool { return d.err != nil })
	equal(d.t, "kind of problem", problem.KindOf(d.err), problem.Setup)
	contains(d.t, d.err.Error(), mentions...)
	equal(d.t, "refusals", len(d.refused), 0)
}

type logBuffer struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}

func (b *logBuffer) count(text string) int { return strings.Count(b.String(), text) }

func ids(records []*event.Record) string {
	var all []string
	for _, record := range records {
		all = append(all, record.ID)
	}
	return strings.Join(all, " ")
}

func idOf(record *kgo.Record) string { return string(record.Headers[0].Value) }

func (f *fake) wantIDs(topic, want string) {
	f.t.Helper()
	var all []string
	for _, record := range f.read(topic) {
		all = append(all, idOf(record))
	}
	equal(f.t, "ids in "+topic, strings.Join(all, " "), want)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	if i := slices.IndexFunc(parts, func(part string) bool { return !strings.Contains(text, part) }); i >= 0 {
		t.Fatalf("%q is not in: %s", parts[i], text)
	}
}
