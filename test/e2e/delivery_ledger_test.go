//go:build servers

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func ledgerOnNewSession(r *Rig) *store.Store {
	r.T.Helper()
	conn, err := pgx.Connect(r.T.Context(), r.Postgres.URL(r.Name))
	Must(r.T, err)
	r.T.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return store.New(conn, r.Slot)
}

func TestStaleInstanceCanWriteNothingToTheLedger(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	ctx, stale, current := t.Context(), ledgerOnNewSession(r), ledgerOnNewSession(r)
	Must(t, stale.ForceLock(ctx))
	Must(t, stale.Claim(ctx))
	if locked, err := current.TryLock(ctx); locked || err != nil {
		t.Fatalf("a second session got the lock: %t, %v", locked, err)
	}
	var limit string
	Must(t, stale.Conn().QueryRow(ctx, "SHOW idle_session_timeout").Scan(&limit))
	if limit != "30s" {
		t.Errorf("a frozen holder would keep the lock for %s", limit)
	}
	Must(t, current.Claim(ctx))

	parked := &event.Record{ID: "parked", Topic: "t", Fault: &event.Fault{Cause: event.IllegalTopic}}
	parked.Layout, parked.Values = &event.Layout{Columns: []event.Column{{Name: "id"}}}, [][]byte{[]byte("parked")}
	changes := event.Changes{
		Published: []event.Receipt{{ID: "published", Topic: "t"}}, Parked: []*event.Record{parked},
		Progress: event.Progress{Confirmable: 1},
	}
	const writtenSQL = `SELECT (SELECT count(*) FROM cdcrelay.ledger) + (SELECT count(*) FROM cdcrelay.dead_letters) + (confirmable = '0/1')::int FROM cdcrelay.head`
	if err := stale.Commit(ctx, changes); !errors.Is(err, store.ErrSuperseded) || Value[int](r, writtenSQL) != 0 {
		t.Errorf("the stale write gave %v, and left %d changes", err, Value[int](r, writtenSQL))
	}
	Must(t, current.Commit(ctx, changes))
	if written := Value[int](r, writtenSQL); written != 3 {
		t.Errorf("the current write made %d of its 3 changes", written)
	}
}

func TestLedgerCommitsLocallyWhateverTheDatabaseSays(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`ALTER DATABASE ` + r.Name + ` SET synchronous_commit = off;
		CREATE TABLE modes (mode text DEFAULT current_setting('synchronous_commit'));
		CREATE FUNCTION note_mode() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.modes DEFAULT VALUES; RETURN NULL; END';
		CREATE TRIGGER note_mode AFTER UPDATE ON cdcrelay.head EXECUTE FUNCTION note_mode()`)
	r.Insert("order", "key-0", "{}")
	r.MustRecover(1)
	r.ResumeAndAudit()
	if modes := Column[string](r, `SELECT DISTINCT mode FROM modes`); !slices.Equal(modes, []string{"local"}) {
		t.Errorf("the ledger was written with synchronous_commit %q", modes)
	}
}

func TestIdleHeadMovesOnlyOnceTheWALHasClearlyGrown(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "off"}})})
	r.Noise(0)
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", "key-0", "{}")
	r.WaitPublished(1)
	head := func() pglogrepl.LSN { return Value[pglogrepl.LSN](r, `SELECT confirmable::text FROM cdcrelay.head`) }
	before := r.CurrentLSN()
	r.Noise(1)
	Eventually(t, "the head follows the WAL", func() bool { return head() > before && r.CurrentLSN()-head() < 200<<10 })

	resting := head()
	Throughout(t, 3*time.Second, "small writes leave the head alone", func() bool {
		r.Exec(`INSERT INTO noise VALUES ('')`)
		return head() == resting
	})
}

func TestStreamClosesAsSoonAsTheSQLConnectionDies(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	relay := r.StartRelay()
	walsender := r.WalsenderPID()
	holder, err := ledgerOnNewSession(r).LockHolder(t.Context())
	Must(t, err)
	r.Exec(`SELECT pg_terminate_backend($1)`, holder)

	// Well within the 30 s after which the server would end the stream by itself.
	Within(t, 15*time.Second, "the stream is closed", func() bool { return r.WalsenderPID() != walsender })
	r.Insert("order", "key-0", "{}")
	r.Complete()
	relay.Stop()
}

func TestHeadChangesStateOnlyAsTheCommandsNeed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	ctx, stale, ledger := t.Context(), ledgerOnNewSession(r), ledgerOnNewSession(r)
	Must(t, stale.Claim(ctx))
	Must(t, ledger.Claim(ctx))
	if err := stale.Retire(ctx); !errors.Is(err, store.ErrSuperseded) {
		t.Errorf("a stale instance's change of state gave %v", err)
	}
	for _, c := range []struct {
		to, allowedFrom string
		change          func() error
	}{
		{"gap", "ready", func() error { return ledger.RecordGap(ctx, "a test", "") }},
		{"recovering", "new ready gap recovering released", func() error { return ledger.BeginRecovery(ctx) }},
		{"released", "new ready gap recovering released", func() error { return ledger.MarkReleased(ctx) }},
		{"ready", "new adopting recovering", func() error { return ledger.Resume(ctx, 1, store.Catalog{}, nil) }},
	} {
		for from := range strings.FieldsSeq("new adopting ready gap recovering released") {
			_, err := ledger.Conn().Exec(ctx, "UPDATE cdcrelay.head SET state = $1", from)
			Must(t, err)
			allowed, want := slices.Contains(strings.Fields(c.allowedFrom), from), from
			if allowed {
				want = c.to
			}
			err = c.change()
			if got := Value[string](r, "SELECT state FROM cdcrelay.head"); got != want || (err == nil) != allowed {
				t.Errorf("from %s to %s: the state is %s, and the error %v", from, c.to, got, err)
			}
		}
	}
}
