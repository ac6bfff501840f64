package kafka

import (
	"iter"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// queue holds a partition's records in order. A refusal takes a key's records out of its middle, and the index lets a long
// run of refusals do so without scanning the queue each time.
type queue struct {
	// slots are nil where a record was taken from the middle. The first is never nil.
	slots []*event.Record
	// first is the place of slots[0]. Places count all the slots that the queue has ever had, so they never shift.
	first int
	// index exists only for a while after a refusal, so that healthy traffic does not pay for it.
	index *keyIndex
}

// keyIndex lists the places of each key.
type keyIndex struct {
	places map[string][]int
	// end is the first place not yet listed.
	end int
	// expiry is the queue's end when the index was made. The index is dropped there, so that old places cannot pile up.
	expiry int
}

func (q *queue) empty() bool { return len(q.slots) == 0 }

func (q *queue) front() *event.Record { return q.slots[0] }

func (q *queue) push(record *event.Record) { q.slots = append(q.slots, record) }

func (q *queue) all() iter.Seq[*event.Record] {
	return func(yield func(*event.Record) bool) {
		for _, record := range q.slots {
			if record != nil && !yield(record) {
				return
			}
		}
	}
}

// appendFront appends the oldest count records to records, and leaves them queued.
func (q *queue) appendFront(records []*event.Record, count int) []*event.Record {
	for i := 0; count > 0; i++ {
		if record := q.slots[i]; record != nil {
			records = append(records, record)
			count--
		}
	}
	return records
}

// drop removes the oldest count records.
func (q *queue) drop(count int) {
	end := 0
	for ; end < len(q.slots) && (count > 0 || q.slots[end] == nil); end++ {
		if q.slots[end] != nil {
			count--
		}
	}
	clear(q.slots[:end])
	q.slots = q.slots[end:]
	q.first += end
	if q.empty() {
		q.slots = nil
	}
	if q.index != nil && q.first >= q.index.expiry {
		q.index = nil
	}
}

// refuseFront removes the oldest record, and the later ones of its key.
func (q *queue) refuseFront(fault *event.Fault) publish.Refusal {
	refusal := publish.Refusal{Record: q.front(), Fault: fault}
	if key := refusal.Record.Key; key != nil {
		q.extendIndex()
		for _, place := range q.index.places[string(key)] {
			if i := place - q.first; i > 0 {
				refusal.Behind = append(refusal.Behind, q.slots[i])
				q.slots[i] = nil
			}
		}
		delete(q.index.places, string(key))
	}
	q.drop(1)
	return refusal
}

func (q *queue) extendIndex() {
	end := q.first + len(q.slots)
	if q.index == nil {
		q.index = &keyIndex{places: map[string][]int{}, end: q.first, expiry: end}
	}
	for place := q.index.end; place < end; place++ {
		if record := q.slots[place-q.first]; record != nil && record.Key != nil {
			q.index.places[string(record.Key)] = append(q.index.places[string(record.Key)], place)
		}
	}
	q.index.end = end
}
