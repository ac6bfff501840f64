//go:build servers

package e2e

import (
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// The fixture is what the first release left in Postgres and Kafka when it was killed.
// TestFirstReleaseLeavesAStateThatOpensWhole writes it.
const (
	format1Dump  = "testdata/format1/database.sql"
	format1State = "testdata/format1/state.json"
)

// format1Fixture is what a dump of the database cannot hold.
type format1Fixture struct {
	// Settled are the outbox rows that the ledger or a dead letter lists.
	Settled []json.RawMessage
	// Backlog are the transactions that the slot still held, in commit order, each with its rows.
	Backlog [][]json.RawMessage
	// Records are those that a read_committed consumer found, in the events' topics and the ledger topic.
	Records []format1Record
}

type format1Record struct {
	Topic      string
	Partition  int32
	Key, Value []byte
	Headers    []kgo.RecordHeader
}

// newShop is an empty database with the roles and the slot name of the fixture, in a cluster of its own.
func newShop(t *testing.T, kafka *stack.Kafka) *Rig {
	t.Helper()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), Kafka: kafka})
	r.Exec(`CREATE ROLE shop_owner LOGIN; CREATE ROLE shop_relay LOGIN REPLICATION; CREATE ROLE shop_service;
		ALTER DATABASE ` + r.Name + ` OWNER TO shop_owner`)
	r.Slot, r.Env["CDCRELAY_SLOT"] = "shop", "shop"
	r.ConnectAsRole(url.User("shop_relay"))
	return r
}

// newExactlyOnceShop also has the fixture's topic names, which its checksums cover, and so a Kafka of its own.
func newExactlyOnceShop(t *testing.T) *Rig {
	t.Helper()
	r := newShop(t, StartKafka(t, stack.KafkaOptions{}))
	r.Name = "shop"
	r.Env["CDCRELAY_TOPIC"], r.Env["CDCRELAY_DELIVERY"] = r.Topic("{aggregatetype}"), "exactly-once"
	r.CreateTopic("order", 3, nil)
	r.CreateTopic("invoice", 1, map[string]string{"max.message.bytes": "1500"})
	return r
}

// loadFormat1 restores the fixture's database.
//
// A slot cannot be dumped. So this makes one above the fixture's positions, as if the old relay had been idle
// until there, and commits the backlog's transactions again. It changes only what names the old cluster: its
// identity, OIDs and transaction ids, and the slot's position.
func loadFormat1(r *Rig) (fixture format1Fixture) {
	r.T.Helper()
	dump, err := os.ReadFile(format1Dump)
	Must(r.T, err)
	state, err := os.ReadFile(format1State)
	Must(r.T, err)
	Must(r.T, json.Unmarshal(state, &fixture))
	Must(r.T, r.Postgres.Exec(r.DB.Config().ConnConfig.Database, string(dump)))

	insert := func(rows []json.RawMessage) {
		r.Exec(`INSERT INTO outbox OVERRIDING SYSTEM VALUE SELECT * FROM jsonb_populate_recordset(NULL::outbox, $1)`, rows)
	}
	insert(fixture.Settled)
	r.Exec(`UPDATE cdcrelay.ledger SET recorded_by = pg_current_xact_id()`)
	for Value[bool](r, `SELECT greatest(next_lsn, confirmable) >= pg_current_wal_lsn() FROM cdcrelay.head`) {
		r.Noise(1)
		r.Exec(`SELECT pg_switch_wal()`)
	}
	r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.Slot)
	cluster, err := r.Admin.BrokerMetadata(r.T.Context())
	Must(r.T, err)
	r.Exec(`UPDATE cdcrelay.head SET confirmable = confirmed_flush_lsn, cluster_id = $1,
		system_id = (SELECT system_identifier FROM pg_control_system()),
		table_oid = c.oid, table_marks = ARRAY[concat(c.oid, '+'), concat(c.oid, '@', relfilenode)],
		publication_mark = concat_ws('/', p.oid, pr.oid, p.xmin), publication_owner = pubowner
		FROM pg_replication_slots, pg_class c, pg_publication p, pg_publication_rel pr WHERE c.oid = 'outbox'::regclass`, cluster.Cluster)
	for _, transaction := range fixture.Backlog {
		insert(transaction)
	}
	r.Exec(`SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox`)
	return fixture
}

func TestStateOfTheFirstReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceShop(t)
	fixture := loadFormat1(r)
	compact := "compact"
	_, err := r.Admin.CreateTopic(t.Context(), 1, -1, map[string]*string{"cleanup.policy": &compact}, r.LedgerTopic())
	Must(t, err)
	producer := r.KafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.Close()
	for _, old := range fixture.Records {
		record := &kgo.Record{Topic: old.Topic, Partition: old.Partition, Key: old.Key, Value: old.Value, Headers: old.Headers}
		Must(t, producer.ProduceSync(t.Context(), record).FirstErr())
	}
	requireFormat1OpensWhole(r)
}

// requireFormat1OpensWhole migrates the fixture's state, and then delivers, traces, verifies and replays all of it.
func requireFormat1OpensWhole(r *Rig) {
	r.T.Helper()
	fates := map[string]string{}
	for _, event := range r.Outbox() {
		fates[event.ID] = Value[string](r, `SELECT status FROM cdcrelay.trace($1)`, event.ID)
	}
	having := func(statuses ...string) (ids []string) {
		for id, status := range fates {
			if slices.Contains(statuses, status) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	for _, status := range []string{"published", "pending", "parked", "discarded", "skipped"} {
		if len(having(status)) == 0 {
			r.T.Fatalf("the old state has no %s event", status)
		}
	}
	if r.LiveTopicEntries() == 0 || len(r.Records()) <= len(having("published")) {
		r.T.Fatal("the old state has no event that only the ledger topic lists")
	}

	r.ConnectAsRole(url.User("shop_owner"))
	r.MustExit(0, []string{"Migrated the cdcrelay schema from format 1"}, "init", "--no-slot")
	r.ConnectAsRole(url.User("shop_relay"))
	requireFates := func(changed map[string]string) {
		r.T.Helper()
		for id, before := range fates {
			var fate struct{ Status string }
			Must(r.T, json.Unmarshal([]byte(r.Run("trace", id, "--json").Stdout), &fate))
			if want := cmp.Or(changed[before], before); fate.Status != want {
				r.T.Errorf("%s was %s and is %s, want %s", id, before, fate.Status, want)
			}
		}
	}
	requireFates(nil)

	// The backlog's last event has the key of the dead letters, and must wait behind them.
	relay := r.StartRelay()
	r.WaitParked(len(having("parked")) + 1)
	r.WantParkedGroups("too_large invoice 1+3")
	r.SetTopicConfig("invoice", "max.message.bytes", "1000000")
	r.AskDLQ(0, "published 4", "retry", "--all")
	want := r.OutboxWithout(having("discarded", "skipped")...)
	r.Delivered(want)
	Eventually(r.T, "every entry of the ledger topic has its tombstone", func() bool { return r.LiveTopicEntries() == 0 })
	r.MustRun("verify")
	relay.Stop()
	r.Delivered(want)
	requireFates(map[string]string{"pending": "published", "parked": "published"})

	r.MustRun("replay", "--from", "earliest")
	r.AllowDuplicates("a replay sends every event again")
	if copies := r.Delivered(want); copies != len(want) {
		r.T.Errorf("replay sent %d events, want %d", copies, len(want))
	}
	// The old checksums are in use, not merely passed over.
	r.Exec(`UPDATE outbox SET payload = '"changed"' WHERE id = $1`, having("published")[0])
	r.MustExit(1, []string{"changed"}, "replay", "--from", "earliest")
}

func awaitNothingPending(r *Rig) {
	r.T.Helper()
	Eventually(r.T, "no event is pending", func() bool {
		return !Value[bool](r, `SELECT EXISTS (SELECT FROM outbox o, cdcrelay.trace(o.id::text) WHERE status = 'pending')`)
	})
}
