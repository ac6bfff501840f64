//go:build servers && long

package e2e

import (
	"encoding/json"
	"flag"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	. "cdcrelay/test/rig"
)

// firstRelease is the commit that wrote format 1.
const firstRelease = "cd767af"

var writeFormat1 = flag.Bool("write-format1", false, "write testdata/format1 anew, from the first release")

// buildFirstRelease needs the repository's history.
func buildFirstRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", `git -C ../.. archive -o "$1/source.tar" "$2"; cd "$1"; tar -xf source.tar; go build -trimpath -o relay ./cmd/cdcrelay`,
		"sh", dir, firstRelease)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", firstRelease, err, out)
	}
	return filepath.Join(dir, "relay")
}

// withBinary is the same rig, whose commands run another build of cdcrelay.
func withBinary(r *Rig, path string) *Rig {
	other := *r
	other.Binary = func() (string, error) { return path, nil }
	return &other
}

func TestFirstReleaseLeavesAStateThatOpensWhole(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceShop(t)
	old := withBinary(r, buildFirstRelease(t))
	r.ConnectAsRole(url.User("shop_owner"))
	r.Exec(`SET LOCAL ROLE shop_owner; CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
		aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL, payload jsonb NOT NULL, headers jsonb,
		created_at timestamptz NOT NULL DEFAULT clock_timestamp())`)
	r.Insert("order", "skipped", `{}`)
	old.MustRun("init", "--no-slot", "--existing", "skip", "--grant-to", "shop_relay")
	r.Exec(`GRANT USAGE ON SCHEMA cdcrelay TO shop_service; GRANT EXECUTE ON FUNCTION cdcrelay.trace TO shop_service`)
	r.ConnectAsRole(url.User("shop_relay"))

	r.Insert("order", "key-0", `"from before the slot, so a recovery publishes it"`)
	relay := old.StartRelay()
	r.InsertMany(Load{Rows: 6, Keys: 3, PerTransaction: 2})
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ('order', 'ключ', 'Placed', '{"é": 1.10}', '{"tenant": "a"}')`)
	unwanted := r.InsertBadHeaders("order", "unwanted")
	r.Insert("invoice", "held", Incompressible(2000))
	r.Insert("invoice", "held", `1`)
	r.Insert("invoice", "held", `2`)
	r.WaitParked(4)
	old.AskDLQ(0, "discarded 1", "discard", unwanted)
	awaitNothingPending(r)

	settled := Value[int](r, `SELECT max(seq) FROM outbox`)
	r.KillBeforeLedger(relay, func() { r.InsertMany(Load{Rows: 4, Keys: 3, PerTransaction: 2}) }, len(r.Records())+4)
	r.InsertMany(Load{Rows: 4, Keys: 3, PerTransaction: 2})
	r.Insert("invoice", "held", `3`)

	if *writeFormat1 {
		saveFormat1(r, settled)
	}
	requireFormat1OpensWhole(r)
}

// saveFormat1 takes the rows up to that seq as settled, and the others as the backlog.
func saveFormat1(r *Rig, settled int) {
	dump, err := exec.Command(r.Postgres.Tool("pg_dump"), "--inserts", "--no-toast-compression", "--exclude-table-data=outbox",
		r.Postgres.URL(r.DB.Config().ConnConfig.Database)).Output()
	Must(r.T, err)
	// Comments, and the commands that only psql knows.
	Must(r.T, os.WriteFile(format1Dump, regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*)\n+`).ReplaceAll(dump, nil), 0o600))

	fixture := format1Fixture{
		Settled: Column[json.RawMessage](r, `SELECT to_jsonb(o) FROM outbox o WHERE seq <= $1 ORDER BY seq`, settled),
		Backlog: Column[[]json.RawMessage](r, `SELECT array_agg(to_jsonb(o) ORDER BY seq) FROM outbox o WHERE seq > $1 GROUP BY xmin::text ORDER BY min(seq)`, settled),
	}
	for _, record := range append(r.Records(), r.ReadTopic(r.LedgerTopic())...) {
		fixture.Records = append(fixture.Records, format1Record{record.Topic, record.Partition, record.Key, record.Value, record.Headers})
	}
	state, err := json.MarshalIndent(fixture, "", " ")
	Must(r.T, err)
	Must(r.T, os.WriteFile(format1State, append(state, '\n'), 0o600))
}
