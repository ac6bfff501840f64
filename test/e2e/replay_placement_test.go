//go:build servers

package e2e

import (
	"testing"

	. "cdcrelay/test/rig"
)

func TestReplayKeepsThePartitionAndTimestampOfItsTime(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`ALTER TABLE outbox ADD shard int DEFAULT 1, ADD other_shard int DEFAULT 2,
		ADD at timestamptz DEFAULT now(), ADD other_at timestamptz DEFAULT now() - interval '1 s'`)
	r.CreateTopic("order", 3, nil)
	placed := []string{"--partition-column", "shard", "--timestamp-column", "at"}
	relay := r.StartRelay(placed...)
	r.InsertMany(Load{Rows: 3})
	r.WaitPublished(3)
	relay.Stop()
	wantOtherSettingsToMatterOnlyIfAsked := func() {
		t.Helper()
		for _, other := range [][]string{
			nil, {"--timestamp-column", "at"},
			{"--partition-column", "other_shard", "--timestamp-column", "at"}, {"--partition-column", "shard", "--timestamp-column", "other_at"},
		} {
			r.WantReplayCount(3, append(other, "--from", "earliest")...)
			if result := r.Replay(append(other, "--from", "earliest", "--allow-changed", "--dry-run")...); result.Changed != 3 {
				t.Errorf("%q changes %d events, want 3", other, result.Changed)
			}
		}
	}
	wantOtherSettingsToMatterOnlyIfAsked()

	r.Exec(`UPDATE outbox SET shard = 0 WHERE seq = 1`)
	r.MustExit(1, []string{"1 event would differ", "--allow-changed"}, append(placed, "replay", "--from", "earliest")...)
	r.Exec(`UPDATE outbox SET shard = 1`)

	// Entries of the first format have no placements.
	r.Exec(`UPDATE cdcrelay.ledger SET placements = NULL`)
	wantOtherSettingsToMatterOnlyIfAsked()
	wantNothingReplayed(r)

	first := r.Records()[0]
	for _, again := range recordsOfReplay(r, r.Replay("--from", "earliest", "--partition-column", "other_shard").Run) {
		if again.Partition != 1 || !again.Timestamp.Equal(first.Timestamp) {
			t.Errorf("replayed to partition %d at %s, want 1 at %s", again.Partition, again.Timestamp, first.Timestamp)
		}
	}
}

func TestReplayKnowsThePartitionsOfAnEntryThatCleanupHasShortened(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`ALTER TABLE outbox ADD shard int; CREATE TABLE keeper (id uuid REFERENCES outbox (id))`)
	r.CreateTopic("order", 3, nil)
	r.Env["CDCRELAY_PARTITION_COLUMN"] = "shard"
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, shard) SELECT 'order', 'a', 'Tested', '1', n FROM generate_series(0, 2) n;
		INSERT INTO keeper SELECT id FROM outbox WHERE shard > 0`)
	r.StartRelay("--retention", "1s")
	r.WaitRecords(3)
	Eventually(t, "cleanup deletes the row that it may", func() bool { return Value[int](r, `SELECT count(*) FROM outbox`) == 2 })

	r.WantReplayCount(2, "--from", "0/0", "--allow-missing")
	r.Exec(`UPDATE outbox SET shard = 0 WHERE shard = 2`)
	r.MustExit(1, []string{"1 event would differ"}, "replay", "--from", "0/0", "--allow-missing", "--dry-run")
}
