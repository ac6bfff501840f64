//go:build servers

package conformance

import (
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/publish"
)

const patience = 90 * time.Second

// driver calls a publisher as the pipeline does. It checks on every report that each key is reported once and in order.
type driver struct {
	publish.Publisher
	t *testing.T

	enqueued int
	open     map[orderKey][]*event.Record

	acknowledged []*event.Record
	refused      []publish.Refusal
	// unavailable is from the latest report.
	unavailable []publish.UnavailableTopic
	blockages   map[event.WaitCause]int
	err         error
}

// orderKey names what is ordered. A record without a key is ordered only with itself.
type orderKey struct{ topic, key, keylessID string }

func orderKeyOf(record *event.Record) orderKey {
	if record.Key == nil {
		return orderKey{topic: record.Topic, keylessID: record.ID}
	}
	return orderKey{topic: record.Topic, key: string(record.Key)}
}

func drive(t *testing.T, destination publish.Destination, access publish.Access) *driver {
	access.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
	publisher, err := destination.Open(access)
	must(t, err)
	t.Cleanup(publisher.Close)
	return &driver{Publisher: publisher, t: t, open: map[orderKey][]*event.Record{}, blockages: map[event.WaitCause]int{}}
}

func (d *driver) add(topic, key string, size int) *event.Record {
	return d.addRecord(&event.Record{Topic: topic, Key: []byte(key), Value: make([]byte, size)})
}

// addMany spreads records over some keys.
func (d *driver) addMany(topic string, records, keys int) {
	for i := range records {
		d.add(topic, strconv.Itoa(i%keys), 10)
	}
}

// addRecord enqueues a record whose id counts from 0.
func (d *driver) addRecord(record *event.Record) *event.Record {
	record.ID = strconv.Itoa(d.enqueued)
	record.Headers = append([]event.Header{{Key: []byte("id"), Value: []byte(record.ID)}}, record.Headers...)
	d.enqueued++
	d.enqueue(record)
	return record
}

func (d *driver) enqueue(record *event.Record) {
	d.open[orderKeyOf(record)] = append(d.open[orderKeyOf(record)], record)
	d.Enqueue(record)
}

// close takes records off the open ones, each of which must be the oldest of its key.
func (d *driver) close(records ...*event.Record) {
	d.t.Helper()
	for _, record := range records {
		key := orderKeyOf(record)
		open := d.open[key]
		if len(open) == 0 || open[0] != record {
			d.t.Fatalf("record %s is reported out of turn; open for its key: %s", record.ID, idsOf(open))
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
	d.close(report.Acknowledged...)
	for _, refusal := range report.Refused {
		d.close(refusal.Record)
		d.close(refusal.Behind...)
		equal(d.t, "records still queued behind a refused one", idsOf(d.open[orderKeyOf(refusal.Record)]), "")
	}
	if len(report.Acknowledged) > 0 && d.ClusterID() == "" {
		d.t.Fatal("no cluster id at an acknowledgement")
	}
	d.acknowledged, d.refused = append(d.acknowledged, report.Acknowledged...), append(d.refused, report.Refused...)
	if d.unavailable = report.Unavailable; report.Blockage != nil {
		d.blockages[report.Blockage.Cause]++
	}
}

// until runs the publisher up to the reply that makes done true.
func (d *driver) until(what string, done func() bool) {
	d.t.Helper()
	deadline, poll := time.After(patience), time.Tick(5*time.Millisecond)
	for !done() {
		must(d.t, d.err)
		d.Send()
		for waiting := true; waiting; {
			select {
			case reply := <-d.Replies():
				d.handle(reply)
				waiting = false
			case <-poll:
				waiting = !done() // No Send here, so that a publisher which forgets to ask for a turn hangs.
			case <-deadline:
				d.t.Fatalf("still waiting for %s, with %d acknowledged and the blockages %v", what, len(d.acknowledged), d.blockages)
			}
		}
	}
}

func (d *driver) drain() {
	d.t.Helper()
	d.until("every record to be reported", func() bool { return len(d.open) == 0 })
}

// untilBlocked waits for one more report of this cause.
func (d *driver) untilBlocked(cause event.WaitCause) {
	d.t.Helper()
	before := d.blockages[cause]
	d.until("the blockage "+string(cause), func() bool { return d.blockages[cause] > before })
}

// untilUnavailable stops right after a report that names a topic, and checks its cause.
func (d *driver) untilUnavailable(cause event.Cause) publish.UnavailableTopic {
	d.t.Helper()
	d.unavailable = nil
	d.until("an unavailable topic", func() bool { return len(d.unavailable) > 0 })
	equal(d.t, "cause", d.unavailable[0].Fault.Cause, cause)
	return d.unavailable[0]
}

// wantStored checks that the copies are those of the acknowledged records and no others, with each key's first copies in order.
func (d *driver) wantStored(copies []stored) (duplicates int) {
	d.t.Helper()
	acknowledged, arrived, latest := map[string]*event.Record{}, map[string]bool{}, map[orderKey]int{}
	for _, record := range d.acknowledged {
		acknowledged[record.ID] = record
	}
	for _, found := range copies {
		record := acknowledged[found.id]
		if record == nil || found.topic != record.Topic || found.key != string(record.Key) || found.value != string(record.Value) {
			d.t.Fatalf("record %s in %s was not acknowledged, or differs", found.id, found.topic)
		}
		if arrived[found.id] {
			duplicates++
			continue
		}
		number, _ := strconv.Atoi(found.id)
		if key := orderKeyOf(record); number < latest[key] {
			d.t.Fatalf("record %d follows %d", number, latest[key])
		}
		arrived[found.id], latest[orderKeyOf(record)] = true, number
	}
	equal(d.t, "acknowledged records that the broker has", len(arrived), len(acknowledged))
	return duplicates
}

func idsOf(records []*event.Record) string {
	var ids []string
	for _, record := range records {
		ids = append(ids, record.ID)
	}
	return strings.Join(ids, " ")
}

func must(t *testing.T, err error) {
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
