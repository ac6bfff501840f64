//go:build servers

package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// wantRisingSequence takes a rig whose events all have one key, so that Kafka keeps them in the order of their sending.
func wantRisingSequence(r *Rig, events int) {
	r.T.Helper()
	previous := ""
	for i, record := range r.WaitRecords(events) {
		sequence := Header(record, "ce_sequence")
		if sequence <= previous {
			r.T.Errorf("event %d has the ce_sequence %s, after %s", i+1, sequence, previous)
		}
		previous = sequence
	}
}

// publishFarAhead publishes an event at an LSN that a copy of the database from before will not soon reach.
func publishFarAhead(r *Rig) {
	r.T.Helper()
	for range 6 {
		r.Exec(`SELECT pg_logical_emit_message(false, 'test', ''), pg_switch_wal()`)
	}
	listed := r.Published()
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 1})
	r.WaitPublished(listed + 1)
	relay.Stop()
}

func takeBackup(r *Rig) *stack.Postgres {
	r.T.Helper()
	backup, err := r.Postgres.Backup()
	Must(r.T, err)
	CloseAfter(r.T, backup)
	return backup
}

// startOnNewTimeline starts a stopped server as a standby of nobody, and promotes it. It keeps any slots that it had.
func startOnNewTimeline(r *Rig, postgres *stack.Postgres) {
	r.T.Helper()
	Must(r.T, postgres.WriteFile("standby.signal", nil))
	Must(r.T, postgres.Start())
	Must(r.T, postgres.Promote())
	r.MoveToPostgres(postgres)
}

func TestTwoPromotionsAreReportedFromTheLedgersTimeline(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	for range 2 {
		Must(t, r.Postgres.StopFast(Patience))
		startOnNewTimeline(r, r.Postgres)
		r.InsertMany(Load{Rows: 1})
	}
	forked, err := pglogrepl.ParseLSN(strings.Fields(Value[string](r, `SELECT pg_read_file('pg_wal/00000002.history')`))[1])
	Must(t, err)

	relay := r.StartRelay()
	if changed := relay.WaitLog("timeline changed"); changed["lsn"] != forked.String() || changed["before"] != 1.0 || changed["now"] != 3.0 {
		t.Errorf("logged %v, but timeline 1 ended at %s", changed, forked)
	}
	wantRisingSequence(r, 5)
	records := r.Records()
	if before, after := Header(records[2], "ce_sequence"), Header(records[3], "ce_sequence"); before[:8] >= after[:8] {
		t.Errorf("ce_sequence begins no new era: %s, then %s", before, after)
	}
	if len(relay.Logs("ids may repeat")) > 0 {
		t.Error("the relay warns of a sequence that does not give the ids")
	}

	r.WaitPublished(5)
	r.WantReplayCount(5, "--from", Header(records[0], "lsn"))
	r.WantReplayCount(4, "--from", Header(records[0], "lsn"), "--to", Header(records[3], "lsn"))
	r.WantReplayCount(2, "--from", forked.String())
}

func TestSequenceRisesThroughPhysicalRestores(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	backups := []*stack.Postgres{takeBackup(r), takeBackup(r), takeBackup(r)}

	// The first two both come up on timeline 2, and the last stays on timeline 1.
	for i, backup := range backups {
		publishFarAhead(r)
		r.Postgres.StopImmediate()
		if i < 2 {
			startOnNewTimeline(r, backup)
		} else {
			Must(t, backup.Start())
			r.MoveToPostgres(backup)
		}
		r.InsertMany(Load{Rows: 1})
		if i == 0 {
			r.StartRelay("--on-slot-loss", "recover").Stop()
		} else {
			r.MustRun("recover")
		}
		wantRisingSequence(r, 3+2*(i+1))
		r.WantReplayCount(4, "--from", "earliest")
	}
}

func TestRecoveryFromASlotThatSurvivedAPromotionBeginsAnEra(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.InsertMany(Load{Rows: 1})
	Must(t, r.Postgres.StopFast(Patience))
	startOnNewTimeline(r, r.Postgres)
	r.InsertMany(Load{Rows: 1})

	r.MustExit(0, []string{"timeline changed"}, "recover")

	r.StartRelay()
	records := r.WaitRecords(5)
	era := func(i int) string { return Header(records[i], "ce_sequence")[:8] }
	if era(3) != era(2) || era(4) <= era(3) {
		t.Errorf("the eras are %s and %s before the promotion, and %s after it", era(2), era(3), era(4))
	}
}

func TestSequenceThatAPromotionTookBackIsNamed(t *testing.T) {
	t.Parallel()
	for name, id := range map[string]string{
		"identity": `bigint GENERATED ALWAYS AS IDENTITY`,
		"serial":   `serial`,
		"default":  `int DEFAULT nextval('"Event''s ids"')`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
			r.Exec(`CREATE SEQUENCE "Event's ids";
				CREATE TABLE outbox (id ` + id + ` PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb)`)
			sequence := map[bool]string{false: "outbox_id_seq", true: "Event's ids"}[name == "default"]
			r.PublishHistory()
			r.WantFinding("ids", inspect.Passed, sequence)
			standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Settings: stack.Settings{"hot_standby_feedback": "off"}})
			r.WantFinding("ids", inspect.Warning, "the standby standby is asynchronous")

			standby.StopImmediate()
			relay := r.StartRelay()
			r.InsertMany(Load{Rows: 100})
			r.WaitRecords(103)
			relay.Stop()
			r.Postgres.StopImmediate()
			Must(t, standby.Start())
			Must(t, standby.Promote())
			r.MoveToPostgres(standby)

			r.WantFinding("ids", inspect.Warning, "promoted or restored")
			r.MustExit(1, []string{"ids may repeat", "setval"}, "run")
			relay = r.StartRelay("--on-slot-loss", "recover")
			logged, found := relay.WaitLog("ids may repeat"), r.WantFinding("ids", inspect.Warning, sequence)
			if logged["fix"] != found.Fix || logged["cause"] != found.What {
				t.Errorf("the relay logged %v, and doctor found %+v", logged, found)
			}
			r.ApplyPrintedFix(found.Fix)
			r.WaitCheckPasses("ids")
			if next, err := strconv.Atoi(r.Insert("order", "a", `1`)); err != nil || next <= 103 {
				t.Errorf("the next id is %d, which Kafka already holds", next)
			}
			r.WaitRecords(104)
		})
	}
}
