//go:build servers

package chaos

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/test/chaos/checker"
)

// entriesSQL keeps a copy of each ledger entry as it was written, because cleanup prunes the ledger itself.
// A promotion that loses an entry loses its copy too.
const entriesSQL = `
	CREATE TABLE entries (seq bigint PRIMARY KEY, recorded_at timestamptz, outcome text, ids text[]);
	CREATE FUNCTION copy_entry() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO public.entries VALUES (NEW.seq, NEW.recorded_at, NEW.outcome, NEW.ids);
		RETURN NULL;
	END $$;
	CREATE TRIGGER copy_entry AFTER INSERT ON cdcrelay.ledger FOR EACH ROW EXECUTE FUNCTION copy_entry();`

// history needs the writers, the witness, the operator and the relays to have stopped.
func (w *world) history() (checker.History, error) {
	seen := w.witness
	h := checker.History{
		Samples: seen.samples, Takeovers: seen.takeovers(), ExactlyOnce: w.delivery == exactlyOnce,
		Removals: seen.removals, SlotLosses: seen.slotLosses, CounterResets: seen.counterResets, Promotions: seen.promotions,
		CountersLag: w.database.major < 15, Retention: seen.retention,
		Releases: seen.releases, Demands: seen.demands, Passes: seen.passes,
		Faults: seen.faults, Starts: seen.starts, InsertWaits: seen.insertWaits, SlotLooks: seen.slotLooks, Replays: seen.replays,
	}
	if seen.lockSamples == 0 {
		return h, errors.New("the query for waiting inserts never succeeded")
	}
	for i := range h.Samples {
		h.Samples[i].Superseded = i < seen.superseded
	}
	var eventsErr, ledgerErr, unlistedErr error
	h.Events, h.Undone, eventsErr = w.events()

	rows, _ := w.database.pool.Query(w.ctx, "SELECT seq, recorded_at, outcome, ids FROM entries ORDER BY seq")
	h.Ledger, ledgerErr = pgx.CollectRows(rows, pgx.RowToStructByPos[checker.Entry])

	rows, _ = w.database.pool.Query(w.ctx,
		"SELECT "+w.table.current().name("id")+"::text FROM outbox"+w.tenants.rowsSQL()+" EXCEPT SELECT unnest(ids) FROM cdcrelay.ledger ORDER BY 1")
	h.Unlisted, unlistedErr = pgx.CollectRows(rows, pgx.RowTo[string])

	ends, endsErr := w.allEnds(w.ctx)
	byRun, copiesErr := w.broker.read(w.ctx, ends)
	h.Copies = byRun[""]
	for i, replay := range h.Replays {
		h.Replays[i].Copies = byRun[replay.Run]
	}
	return h, errors.Join(eventsErr, ledgerErr, unlistedErr, endsErr, copiesErr)
}

// events sorts what the writers sent into the committed and the undone. It never looks at the outbox.
func (w *world) events() (events []checker.Event, undone map[string]bool, err error) {
	turns, turnsErr := queryMap[int64, int64](w, "SELECT number, turn FROM commits")
	removed, removedErr := queryMap[string, time.Time](w, "SELECT id::text, min(at) FROM removed GROUP BY id")
	slices.SortFunc(w.writers.sent, func(a, b sentCommit) int { return cmp.Compare(turns[a.number], turns[b.number]) })
	undone = map[string]bool{}
	for _, sent := range w.writers.sent {
		_, survived := turns[sent.number]
		for _, e := range sent.events {
			if !survived && !sent.answered {
				undone[e.id] = true
				continue
			}
			event := checker.Event{
				ID: e.id, Content: e.content(sent.added), Commit: sent.commit, Forgotten: !survived, Removed: removed[e.id],
				Unsendable: e.kind == typeUnsendable, Discarded: w.operator.discards[e.id], Reattached: sent.reattached, Serial: strings.HasPrefix(e.id, tenantPrefix),
			}
			if sent.bypasses {
				event.Bypass = sent.number
			}
			events = append(events, event)
		}
	}
	return events, undone, errors.Join(turnsErr, removedErr)
}

func (e outboxEvent) content(added []string) checker.Content {
	var headers []string
	for _, name := range append([]string{originHeader}, added...) {
		headers = append(headers, name+"="+e.valueOf(name))
	}
	return checker.Content{
		Topic: topicPrefix + e.aggregateType, Key: e.key, Type: e.kind, PayloadHash: hashOf([]byte(e.payload())), Headers: joinHeaders(headers),
	}
}

func queryMap[K comparable, V any](w *world, sql string) (map[K]V, error) {
	var key K
	var value V
	found := map[K]V{}
	rows, _ := w.database.pool.Query(w.ctx, sql)
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		found[key] = value
		return nil
	})
	return found, err
}

// describe writes every breach and all that the checker knew of each event, so that a search for an id tells its story.
func describe(file io.Writer, h checker.History, verdict checker.Verdict) error {
	out := bufio.NewWriter(file)
	fmt.Fprint(out, verdict.Describe(math.MaxInt))
	for _, d := range h.Demands {
		fmt.Fprintf(out, "demand by %s for the gap from %s, with consent from %s\n", d.Command, d.Gap, d.Consent)
	}
	for _, e := range h.Events {
		fmt.Fprintln(out, "event", e)
	}
	for _, found := range h.Copies {
		fmt.Fprintln(out, "copy", found)
	}
	for _, replay := range h.Replays {
		for _, found := range replay.Copies {
			fmt.Fprintln(out, "replay", replay.Run, "sent", found)
		}
	}
	for _, entry := range h.Ledger {
		for _, id := range entry.IDs {
			fmt.Fprintf(out, "entry %d of %s lists %s as %s\n", entry.Seq, entry.RecordedAt.Format(checker.Clock), id, entry.Outcome)
		}
	}
	return out.Flush()
}
