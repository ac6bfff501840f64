//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/test/chaos/checker"
)

const (
	sampleInterval = 200 * time.Millisecond
	// noticeLimit is how long an instance that is back in touch with Postgres may take to find itself replaced.
	noticeLimit = 5 * time.Second
)

// witness records what cannot be read from the servers afterwards.
type witness struct {
	world *world

	mu      sync.Mutex // guards the rest
	samples []checker.Sample
	// superseded counts the samples from before the latest promotion.
	superseded int
	sightings  []sighting
	absences   []absence
	positions  []position
	// These become the fields of the same names in checker.History.
	removals, slotLosses, counterResets, promotions, retention []checker.Span
	releases                                                   []time.Time
	demands                                                    []checker.Demand
	passes                                                     []checker.Pass
	faults                                                     []checker.Fault
	starts                                                     []time.Time
	insertWaits                                                []checker.InsertWait
	slotLooks                                                  []checker.SlotLook
	replays                                                    []checker.Replay
	// delays are the faults in which a message can be long on its way to a queue.
	delays []checker.Span
	// lockSamples counts the times that watchInserts got an answer.
	lockSamples int
	// ends are the latest known, and grewAt is when the sample began that last found them higher.
	ends   map[checker.Partition]int64
	grewAt time.Time
}

// position says that every commit which was answered before a moment lies below an LSN.
type position struct {
	at  time.Time
	lsn int64
}

// sighting is a moment at which a relay or a command held the lock.
type sighting struct {
	relay string
	at    time.Time
}

// absence is a time in which a relay could not hear from Postgres.
type absence struct {
	relay    string
	from, to time.Time
}

func (w *witness) watch(ctx context.Context) {
	db := w.world.database
	for sleep(ctx, sampleInterval) {
		if holder, _ := db.lockHolder(ctx); holder != "" { // An error means that Postgres is down.
			w.record(func() { w.sightings = append(w.sightings, sighting{holder, time.Now()}) })
		}
		w.world.check(w.slotBehindLedger(ctx))
		w.notePosition(ctx)
		began := time.Now()
		newest, err := w.newestEntry(ctx)
		ends, _ := w.world.broker.ends(ctx)
		w.record(func() {
			if err == nil {
				w.samples = append(w.samples, checker.Sample{At: time.Now(), Newest: newest, Ends: ends})
			}
			w.noteGrowth(ends, began)
		})
	}
}

func (w *witness) record(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// begin starts a span, and returns what ends it and adds it to one of the witness's lists.
func (w *witness) begin(list *[]checker.Span) (end func()) {
	from := time.Now()
	return func() { w.record(func() { *list = append(*list, checker.Span{From: from, To: time.Now()}) }) }
}

func (w *witness) noteFault(name string, span checker.Span) {
	w.record(func() { w.faults = append(w.faults, checker.Fault{Name: name, Span: span}) })
}

func (w *witness) noteStart() { w.record(func() { w.starts = append(w.starts, time.Now()) }) }

// noteRetention opens a span that lasts for the rest of the run, or ends the open one.
func (w *witness) noteRetention(on bool) {
	now := time.Now()
	w.record(func() {
		if on {
			w.retention = append(w.retention, checker.Span{From: now, To: now.AddDate(1, 0, 0)})
		} else {
			w.retention[len(w.retention)-1].To = now
		}
	})
}

func (w *witness) notePosition(ctx context.Context) {
	now := position{at: time.Now()}
	if w.world.database.pool.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint").Scan(&now.lsn) == nil {
		w.record(func() { w.positions = append(w.positions, now) })
	}
}

// settledUntil is the latest moment before which the ledger has every commit settled. A gap can begin no earlier.
func (w *witness) settledUntil(ctx context.Context) (until time.Time, err error) {
	var confirmable int64
	if err := w.world.database.pool.QueryRow(ctx, "SELECT (confirmable - '0/0')::bigint FROM cdcrelay.head").Scan(&confirmable); err != nil {
		return until, err
	}
	return w.answeredBelow(confirmable), nil
}

// answeredBelow is the latest moment before which every answered commit is known to lie below an LSN.
func (w *witness) answeredBelow(lsn int64) (until time.Time) {
	w.record(func() {
		for _, p := range slices.Backward(w.positions) {
			if p.lsn <= lsn {
				until = p.at
				return
			}
		}
	})
	return until
}

func (w *witness) noteGrowth(ends map[checker.Partition]int64, at time.Time) {
	for partition, end := range ends {
		if end > w.ends[partition] {
			w.ends[partition], w.grewAt = end, at
		}
	}
}

func (w *witness) newestEntry(ctx context.Context) (id checker.EntryID, err error) {
	err = w.world.database.pool.QueryRow(ctx, "SELECT seq, recorded_at FROM entries ORDER BY seq DESC LIMIT 1").
		Scan(&id.Seq, &id.RecordedAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return id, nil
	}
	return id, err
}

// slotBehindLedger looks for a slot that moved too soon. Recovery would hide that from the checker.
// The slot may be ahead of what is settled only as far as the spool reaches, and the checker then looks at each event.
func (w *witness) slotBehindLedger(ctx context.Context) error {
	var confirmed, confirmable, spoolReached int64
	// The slot is read first, and the head with a later snapshot of the same server.
	var batch pgx.Batch
	batch.Queue("SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE slot_name = $1", slotName).
		QueryRow(func(row pgx.Row) error { return row.Scan(&confirmed) })
	batch.Queue("SELECT (confirmable - '0/0')::bigint, (spool_reached - '0/0')::bigint FROM cdcrelay.head WHERE state = 'ready'").
		QueryRow(func(row pgx.Row) error { return row.Scan(&confirmable, &spoolReached) })
	if bothExist := w.world.database.pool.SendBatch(ctx, &batch).Close() == nil; !bothExist || confirmed <= confirmable {
		return nil
	}
	if confirmed > spoolReached {
		return fmt.Errorf("the slot is at %X, past the ledger at %X and the spool at %X", confirmed, confirmable, spoolReached)
	}
	w.lookBehindSlot(ctx, confirmed)
	return nil
}

// sampleCleanStop needs every relay to be stopped.
func (w *witness) sampleCleanStop(ctx context.Context) error {
	newest, err := w.newestEntry(ctx)
	if err != nil {
		return err
	}
	ends, err := w.world.allEnds(ctx)
	w.record(func() {
		w.samples = append(w.samples, checker.Sample{At: time.Now(), Newest: newest, Ends: ends, AfterCleanStop: true})
	})
	return err
}

// notePromotion is called once the old primary can be sampled no more, and before the new one can.
func (w *witness) notePromotion() {
	w.record(func() { w.superseded = len(w.samples) + 1 }) // One more may be waiting for Kafka's answer.
}

// noteAbsence starts an absence, and returns what ends it.
func (w *witness) noteAbsence(r *relay) (end func()) {
	from := time.Now()
	return func() { w.record(func() { w.absences = append(w.absences, absence{r.name, from, time.Now()}) }) }
}

// active is the relay that was last seen with the lock.
func (w *witness) active() *relay {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, seen := range slices.Backward(w.sightings) {
		if seen.relay != operatorName {
			return w.world.relayNamed(seen.relay)
		}
	}
	return w.world.relays[0]
}

// awaitFlow waits until Kafka gets records that it did not have at the time of the call.
func (w *witness) awaitFlow() error {
	since := time.Now().Add(sampleInterval)
	return await(w.world.ctx, "events flow again", func(context.Context) (flowing bool, _ error) {
		w.record(func() { flowing = w.grewAt.After(since) })
		return flowing, nil
	})
}

// takeovers are the absences in which the other relay or a command got the lock.
func (w *witness) takeovers() []checker.Takeover {
	var takeovers []checker.Takeover
	for _, away := range w.absences {
		for _, seen := range w.sightings {
			if seen.relay != away.relay && seen.at.After(away.from) && seen.at.Before(away.to.Add(sampleInterval)) {
				takeovers = append(takeovers, checker.Takeover{From: away.from, NoticedBy: away.to.Add(noticeLimit)})
				break
			}
		}
	}
	return takeovers
}
