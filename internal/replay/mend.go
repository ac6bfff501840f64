package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/store"
)

const (
	// recordInterval is the longest that acknowledged events wait for the ledger while more are acknowledged. Those that a
	// killed replay has not recorded are sent once more by the next.
	recordInterval = time.Second
	recordLimit    = time.Minute
)

// mending is what --only-missing adds to a replay. During the check it asks Kafka about each chunk of lines, and lets only
// the lost ones through. During the sending it records where Kafka has put them.
type mending struct {
	checker *kafkacheck.Checker
	report  *kafkacheck.Report
	// reportedSeq is the last entry in the report. The walk can come to an entry twice.
	reportedSeq int64
	// chunks are those with lost events. They lead from an acknowledged record back to its line.
	chunks []lostChunk
	// topics are those that have lost events, each with the instance that has acknowledged the new records.
	topics map[string]event.TopicInstance

	// ledger is set while the records are sent.
	ledger     *store.Store
	unrecorded map[event.Position]store.Resent
	recordedAt time.Time
	checksums  event.Checksummer
}

// lostChunk is a run of entries, and the lowest and the highest position of their lost events.
type lostChunk struct {
	firstSeq, lastSeq int64
	lowest, highest   event.Position
}

// beginMending is part of begin. It adds the lines whose rows are gone to the walk, so that a lost event which cannot be sent
// is named, and one that Kafka still has stands in nobody's way.
func (r *replay) beginMending(ctx context.Context, ledger *store.Store) error {
	checker, err := kafkacheck.NewChecker(ctx, ledger, r.cfg.KafkaOptions(r.log, r.access().ClusterID))
	if err != nil {
		return err
	}
	r.walk.cut.IncludeGone()
	r.mending = &mending{
		checker: checker, report: kafkacheck.NewReport(), topics: map[string]event.TopicInstance{}, unrecorded: map[event.Position]store.Resent{},
	}
	return nil
}

func (m *mending) close() {
	if m != nil {
		m.checker.Close()
	}
}

// checkLost is checkChunk for the lines that Kafka has lost. It returns the number of all the chunk's lines.
func (r *replay) checkLost(ctx context.Context, entries []store.PublishedEntry) (lines int, err error) {
	if len(entries) == 0 {
		return 0, nil
	}
	for _, entry := range entries {
		lines += len(entry.Receipts)
	}
	m, lastSeq := r.mending, entries[len(entries)-1].Seq
	reported := len(entries)
	if first := slices.IndexFunc(entries, func(entry store.PublishedEntry) bool { return entry.Seq > m.reportedSeq }); first >= 0 {
		reported = first
	}
	if err := m.keepLost(ctx, entries[:reported], kafkacheck.NewReport()); err != nil {
		return 0, err
	}
	if err := m.keepLost(ctx, entries[reported:], m.report); err != nil {
		return 0, err
	}
	m.reportedSeq = max(m.reportedSeq, lastSeq)
	if _, err := r.checkChunk(ctx, slices.DeleteFunc(entries, func(entry store.PublishedEntry) bool { return len(entry.Receipts) == 0 })); err != nil {
		return 0, err
	}
	r.walk.seq, r.walk.next = lastSeq+1, event.Position{}
	return lines, nil
}

// keepLost removes from the entries all but the events that Kafka has lost.
func (m *mending) keepLost(ctx context.Context, entries []store.PublishedEntry, report *kafkacheck.Report) error {
	var receipts []event.Receipt
	for _, entry := range entries {
		receipts = append(receipts, entry.Receipts...)
	}
	findings, err := m.checker.CheckInto(ctx, report, receipts)
	if err != nil {
		return err
	}
	var chunk *lostChunk
	for i := range entries {
		entry := &entries[i]
		var lost []event.Receipt
		for j, receipt := range entry.Receipts {
			if !findings[j].Lost() {
				continue
			}
			if chunk == nil {
				chunk = &lostChunk{firstSeq: entry.Seq, lowest: receipt.Position, highest: receipt.Position}
			}
			chunk.lastSeq, chunk.lowest = entry.Seq, lower(chunk.lowest, receipt.Position)
			if chunk.highest.Before(receipt.Position) {
				chunk.highest = receipt.Position
			}
			lost, m.topics[receipt.Topic] = append(lost, receipt), event.TopicInstance{}
		}
		entry.Receipts, findings = lost, findings[len(entry.Receipts):]
	}
	if chunk != nil {
		m.chunks = append(m.chunks, *chunk)
	}
	return nil
}

// mend is send for a mending. It records what Kafka has acknowledged even if the sending fails or is interrupted.
func (r *replay) mend(ctx context.Context) error {
	m := r.mending
	conn, err := database.Connect(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	m.ledger, m.recordedAt = store.New(conn, r.cfg.Slot), time.Now()
	// An empty run of entries shows, before anything is sent, whether this role may record the offsets.
	if err := m.ledger.Relocate(ctx, 0, 0, nil); err != nil {
		return database.Explain(err)
	}
	sendErr := r.send(ctx)
	return errors.Join(sendErr, m.record(ctx))
}

// noteAcknowledged takes records that still have the replay's header as their last.
func (m *mending) noteAcknowledged(ctx context.Context, records []*event.Record) error {
	for _, record := range records {
		unmarked := *record
		unmarked.Headers = record.Headers[:len(record.Headers)-1]
		m.unrecorded[record.Position] = store.Resent{Topic: record.Topic, Location: record.Location, Checksum: m.checksums.Sum(&unmarked)}
		if _, wasLost := m.topics[record.Topic]; wasLost {
			m.topics[record.Topic] = *record.Location.Instance
		}
	}
	if len(m.unrecorded) < 4*store.EntrySize && time.Since(m.recordedAt) < recordInterval {
		return nil
	}
	return m.record(ctx)
}

// record writes the new locations to the ledger. Ctrl-C does not stop it, because that would have the events sent again.
func (m *mending) record(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordLimit)
	defer cancel()
	positions := slices.SortedFunc(maps.Keys(m.unrecorded), event.Position.Compare)
	for _, chunk := range m.chunks {
		first, _ := slices.BinarySearchFunc(positions, chunk.lowest, event.Position.Compare)
		if first == len(positions) || chunk.highest.Before(positions[first]) {
			continue
		}
		if err := m.ledger.Relocate(ctx, chunk.firstSeq, chunk.lastSeq, m.unrecorded); err != nil {
			return err
		}
	}
	clear(m.unrecorded)
	m.recordedAt = time.Now()
	return nil
}

// endLosses ends the relay's reports about the topics, if the replay has been through all their events. A report stays
// while any event of its topic could not be checked, because that may be one of the lost.
func (r *replay) endLosses(ctx context.Context) error {
	if r.mending == nil || r.From.kind != unbounded || !r.openEnded() || len(r.Keys) > 0 {
		return nil
	}
	var mended []store.TopicEnds
	for topic, instance := range r.mending.topics {
		if !r.mending.report.HasUnchecked(topic) {
			mended = append(mended, store.TopicEnds{Topic: topic, Instance: instance, Seq: r.mending.reportedSeq})
		}
	}
	err := database.WithStore(ctx, r.cfg, func(ledger *store.Store) error {
		if err := ledger.NoteMended(ctx, mended); err != nil {
			return err
		}
		losses, err := ledger.Losses(ctx)
		var ending []string
		for _, loss := range losses {
			switch {
			case r.Topics != nil && !slices.Contains(r.Topics, loss.Topic):
			case r.mending.report.HasUnchecked(loss.Topic):
				r.result.LossesKept = append(r.result.LossesKept, loss.Topic)
			default:
				ending = append(ending, loss.Topic)
			}
		}
		if len(ending) > 0 {
			r.result.LossesEnded, err = ledger.EndLosses(ctx, ending)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the lost events were sent, but the relay's report of them could not be ended; run the command again: %w", err)
	}
	return nil
}
