package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// EntryLocations says where Kafka has put the events of an entry. Cleanup can split an entry into parts, each of which
// keeps its events in the order in which Kafka acknowledged them.
type EntryLocations struct {
	Seq int64

	topics                   topicList
	topicNumbers, partitions []int32
	offsets                  []int64
	instances                []event.TopicInstance
}

// locationColumnsSQL is the select list for EntryLocations.targets.
const locationColumnsSQL = "seq, topics, topic_clusters, topic_ids, topic_numbers, partitions, offsets"

func (e *EntryLocations) targets() []any {
	return []any{&e.Seq, &e.topics.names, &e.topics.clusters, &e.topics.ids, &e.topicNumbers, &e.partitions, &e.offsets}
}

// scanned must follow each scan into the targets.
func (e *EntryLocations) scanned() {
	e.instances = make([]event.TopicInstance, len(e.topics.ids))
	for i, id := range e.topics.ids {
		e.instances[i] = event.TopicInstance{Cluster: e.topics.clusters[i], ID: id}
	}
}

// Len is the number of events.
func (e *EntryLocations) Len() int { return len(e.topicNumbers) }

// At returns the topic and the location of the event at an index.
func (e *EntryLocations) At(i int) (topic string, location event.Location) {
	number := e.topicNumbers[i] - 1
	if len(e.partitions) > 0 && e.partitions[i] != noPartition {
		location = event.Location{Instance: &e.instances[number], Partition: e.partitions[i], Offset: e.offsets[i]}
	}
	return e.topics.names[number], location
}

// EachEntryInOrder visits, oldest first, the entries above seq whose offsets must follow those of the entries before them.
// The visitor must not keep its argument, or use the Store.
func (s *Store) EachEntryInOrder(ctx context.Context, seq int64, visit func(*EntryLocations)) error {
	var entry EntryLocations
	rows, _ := s.conn.Query(ctx, "SELECT "+locationColumnsSQL+` FROM cdcrelay.history
		WHERE slot = $1 AND seq > $2 AND outcome = 'published' AND offsets IS NOT NULL AND NOT out_of_order ORDER BY seq`, s.slot, seq)
	_, err := pgx.ForEachRow(rows, entry.targets(), func() error {
		entry.scanned()
		visit(&entry)
		return nil
	})
	return err
}

// TopicInstances returns all the topics that are on record under each name: in published lines, in the marks of erased ones,
// and in the saved ends. It does that only for a history that also has events without a location, since only those need it,
// and it takes a look at every entry.
func (s *Store) TopicInstances(ctx context.Context) (map[string][]event.TopicInstance, error) {
	instances := map[string][]event.TopicInstance{}
	var name string
	var instance event.TopicInstance
	rows, _ := s.conn.Query(ctx, `
		SELECT * FROM (
			SELECT unnest(topics), unnest(topic_clusters), unnest(topic_ids) FROM cdcrelay.history
			WHERE slot = $1 AND outcome IN ('published', 'erased') AND topics IS NOT NULL AND topic_ids IS NOT NULL
			UNION SELECT topic, cluster_id, topic_id FROM cdcrelay.topic_ends WHERE slot = $1
		) recorded WHERE EXISTS (
			SELECT FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published' AND (offsets IS NULL OR out_of_order))`, s.slot)
	_, err := pgx.ForEachRow(rows, []any{&name, &instance.Cluster, (*[16]byte)(&instance.ID)}, func() error {
		instances[name] = append(instances[name], instance)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the ledger's topics: %w", err)
	}
	return instances, nil
}

// UnlocatedTopics returns the topics of the entries that have no locations, as the first release wrote them, each with the
// last such entry that lists it.
func (s *Store) UnlocatedTopics(ctx context.Context) (map[string]int64, error) {
	topics := map[string]int64{}
	var name string
	var seq int64
	rows, _ := s.conn.Query(ctx, `SELECT topic, max(seq) FROM cdcrelay.history, unnest(topics) topic
		WHERE slot = $1 AND outcome = 'published' AND offsets IS NULL GROUP BY topic`, s.slot)
	_, err := pgx.ForEachRow(rows, []any{&name, &seq}, func() error {
		topics[name] = seq
		return nil
	})
	return topics, err
}

// pageEvents is about how many events EachPage holds at once.
const pageEvents = 4 * EntrySize

// Pages divides the entries that list a range's published events into runs that fit in memory.
type Pages struct {
	selected Range
	// lastSeqs has each page's last entry.
	lastSeqs []int64
	// Events counts the entries' events, of which those of the first and the last entries can lie outside the range.
	Events int64
}

// pagedSQL is the FROM and WHERE of the entries that may list a range's published events, given Range.args.
const pagedSQL = "FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published' AND " + overlapsSQL

// Paginate fixes the entries that EachPage will read: those that the history has now.
func (s *Store) Paginate(ctx context.Context, selected Range) (Pages, error) {
	pages := Pages{selected: selected}
	var seq, events, inPage int64
	rows, _ := s.conn.Query(ctx, "SELECT seq, sum(cardinality(topic_numbers)) "+pagedSQL+" GROUP BY seq ORDER BY seq", selected.args(s.slot)...)
	_, err := pgx.ForEachRow(rows, []any{&seq, &events}, func() error {
		if pages.Events == 0 || inPage >= pageEvents {
			pages.lastSeqs, inPage = append(pages.lastSeqs, 0), 0
		}
		pages.lastSeqs[len(pages.lastSeqs)-1], inPage, pages.Events = seq, inPage+events, pages.Events+events
		return nil
	})
	if err != nil {
		return pages, fmt.Errorf("reading the ledger: %w", err)
	}
	return pages, nil
}

// EachPage visits the range's published events with their checksums and locations, oldest entry first. It holds no snapshot
// between pages, so it keeps neither vacuum nor a migration waiting. The visitor must not keep the slice.
func (s *Store) EachPage(ctx context.Context, pages Pages, visit func([]event.Receipt) error) error {
	var (
		receipts []event.Receipt
		entry    entryArrays
		after    int64
	)
	for _, last := range pages.lastSeqs {
		rows, _ := s.conn.Query(ctx, "SELECT "+entryArraysSQL+" "+pagedSQL+" AND seq > $11 AND seq <= $12 ORDER BY seq", pages.selected.args(s.slot, after, last)...)
		receipts, after = receipts[:0], last
		_, err := pgx.ForEachRow(rows, entry.targets(), func() error {
			entry.scanned()
			receipts = entry.appendSelected(receipts, pages.selected)
			return nil
		})
		if err != nil {
			return fmt.Errorf("reading the ledger: %w", err)
		}
		if err := visit(receipts); err != nil {
			return err
		}
	}
	return nil
}

// ForgottenUpTo returns the latest commit time among the published events that have left the history, or nil if none has.
func (s *Store) ForgottenUpTo(ctx context.Context) (committed *time.Time, err error) {
	err = s.conn.QueryRow(ctx, "SELECT forgotten_commit FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&committed)
	return committed, err
}
