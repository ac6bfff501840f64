//go:build servers && long

package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestRelayAtRestWritesNothingUnderAPublicationOfAllTablesOnPostgres14(t *testing.T) {
	t.Parallel()
	restsUnderAllTables(t, stack.PostgresOptions{Bin: PostgresBin(t, 14)})
}

// handover is a connector, and the relay that is imported from it.
type handover struct {
	*Rig
	worker    *stack.Connect
	connector stack.Settings
}

func startHandover(t *testing.T, worker *stack.Connect) handover {
	h := handover{Rig: New(t, Options{}), worker: worker}
	h.Slot = "dbz_" + h.Name
	h.Exec(`CREATE TABLE outbox ` + AdoptedOutboxColumns)
	h.CreateTopic("order", 6, nil)
	h.connector = stack.OutboxConnector(h.Postgres, h.Name, h.Slot)
	h.connector["transforms.outbox.route.topic.replacement"] = h.Topic("${routedByValue}")
	h.connector["key.converter"] = "org.apache.kafka.connect.storage.StringConverter"
	h.connector["value.converter"] = h.connector["key.converter"]
	h.importConnector(h.connector)
	t.Cleanup(func() { _ = worker.RemoveConnector(h.Name) }) // It may have failed, and the worker goes anyway.
	return h
}

// importConnector gives the rig's commands the imported settings, and returns the file.
func (h handover) importConnector(options stack.Settings) string {
	dir := h.T.TempDir()
	save := func(name string, content []byte) string {
		Must(h.T, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	connector, err := json.Marshal(options)
	Must(h.T, err)
	imported := h.MustRun("import", "debezium", save("connector.json", connector),
		"--worker", save("worker.properties", []byte("bootstrap.servers="+h.Kafka.Addr()+"\n")))
	h.Env = map[string]string{"CDCRELAY_CONFIG": save("relay.yaml", []byte(imported.Stdout))}
	return imported.Stdout
}

// importAsDecoderbufs imports the connector without its plugin.name, and returns the SQL of the steps: the query to wait for,
// and the statement that drops the old slot. The test servers lack decoderbufs, so Debezium itself still uses pgoutput.
func (h handover) importAsDecoderbufs() (caughtUp, dropOldSlot string) {
	options := maps.Clone(h.connector)
	delete(options, "plugin.name")
	statements := regexp.MustCompile(`SELECT .*;`).FindAllString(h.importConnector(options), -1)
	if len(statements) != 2 {
		h.T.Fatalf("the imported file has the statements %q", statements)
	}
	return statements[0], statements[1]
}

func (h handover) startDebezium() {
	h.T.Helper()
	Must(h.T, h.worker.AddConnector(h.Name, h.connector))
	Must(h.T, h.worker.Request(http.MethodPut, "/connectors/"+h.Name+"/resume", nil, nil))
	Eventually(h.T, "Debezium streams", func() bool {
		Must(h.T, h.worker.CheckConnector(h.Name))
		return Value[bool](h.Rig, `SELECT count(*) > 0 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE slot_name = $1 AND state IN ('catchup', 'streaming')`, h.Slot)
	})
}

func (h handover) stopDebezium() {
	h.T.Helper()
	Must(h.T, h.worker.Request(http.MethodPut, "/connectors/"+h.Name+"/stop", nil, nil))
	Eventually(h.T, "the slot is free", func() bool { return h.WalsenderPID() == 0 })
}

// waitMoreRows lets the services write on.
func (h handover) waitMoreRows() {
	h.T.Helper()
	enough := len(h.Outbox()) + 100
	Eventually(h.T, "more rows are written", func() bool { return len(h.Outbox()) >= enough })
}

// switchToNewSlot follows the imported file's steps under write load, and checks that every event arrives in order.
func (h handover) switchToNewSlot(takeOutboxFromDebezium func()) {
	h.T.Helper()
	caughtUp := regexp.MustCompile(`SELECT old.*;`).FindString(h.importConnector(h.connector))
	h.startDebezium()
	stopWriting := h.Rig.KeepServicesWriting()
	h.WaitRecords(100)
	h.MustRun("init", "--existing", "skip")
	Eventually(h.T, "Debezium has passed the new slot's start", func() bool { return Value[bool](h.Rig, caughtUp) })
	takeOutboxFromDebezium()
	h.waitMoreRows()
	h.StartRelay()
	stopWriting()
	h.AllowDuplicates("both send the events between init and the connector's stop")
	h.Complete()
}

func (h handover) handBack() {
	h.T.Helper()
	h.MustRun("teardown", "--yes")
	h.connector["offset.mismatch.strategy"] = "trust_slot"
	h.startDebezium()
}

// sentByRelay counts the records that have the header that only the relay writes.
func (h handover) sentByRelay() (count int) {
	for _, record := range h.Records() {
		if Header(record, "lsn") != "" {
			count++
		}
	}
	return count
}

func TestHandoverFromDebeziumAndBack(t *testing.T) {
	t.Parallel()
	worker, err := stack.StartConnect(stack.ConnectOptions{
		Brokers: SharedKafka().Addr(), Properties: stack.Settings{"offset.flush.interval.ms": "1000"},
	})
	Must(t, err)
	t.Cleanup(worker.Close)

	t.Run("under write load nothing is lost or reordered", func(t *testing.T) {
		h := startHandover(t, worker)
		h.startDebezium()
		stopWriting := h.Rig.KeepServicesWriting()
		h.WaitRecords(300)
		h.MustExit(1, []string{"still active"}, "init")
		h.stopDebezium()
		h.waitMoreRows()
		h.MustRun("init")
		relay := h.StartRelay()
		h.waitMoreRows()
		relay.Stop()
		there := len(h.Records()) - len(h.distinctIDs())
		h.waitMoreRows()
		h.handBack()
		h.waitMoreRows()
		stopWriting()

		h.AllowDuplicates("each side sends again what the other had not confirmed")
		duplicates, rows, relayed := h.Complete(), len(h.Outbox()), h.sentByRelay()
		t.Logf("%d rows, %d records from the relay; %d duplicates on the way there, and %d on the way back", rows, relayed, there, duplicates-there)
		if relayed < 100 || duplicates >= 100 {
			t.Errorf("the relay sent %d records, and %d are duplicates: each side should have sent just its own part", relayed, duplicates)
		}
	})

	t.Run("with the writes paused for a heartbeat nothing is repeated", func(t *testing.T) {
		h := startHandover(t, worker)
		h.connector["heartbeat.interval.ms"] = "1000"
		h.connector["heartbeat.action.query"] = "SELECT pg_logical_emit_message(true, 'heartbeat', '')"
		h.startDebezium()
		h.InsertMany(Load{Rows: 50, Keys: 10, PerTransaction: 5})
		h.WaitConfirmed(h.CurrentLSN())
		h.stopDebezium()
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.Rig.MustAdopt(50)
		relay := h.StartRelay()
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.Complete()
		relay.Stop()
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.handBack()
		h.Complete()
		if relayed := h.sentByRelay(); relayed != 60 {
			t.Errorf("%d records are from the relay, want 60", relayed)
		}
	})

	t.Run("to a new slot under write load nothing is lost or reordered", func(t *testing.T) {
		h := startHandover(t, worker)
		caughtUp, dropOldSlot := h.importAsDecoderbufs()
		h.startDebezium()
		stopWriting := h.Rig.KeepServicesWriting()
		h.WaitRecords(100)
		// Debezium is behind when the new slot is made, so these rows are lost unless the query makes the user wait for them.
		h.stopDebezium()
		h.waitMoreRows()
		h.MustRun("init", "--existing", "skip")
		if Value[bool](h.Rig, caughtUp) {
			t.Fatal("the query lets a connector stop that has not sent the rows from before the new slot")
		}
		h.startDebezium()
		Eventually(t, "Debezium has passed the new slot's start", func() bool { return Value[bool](h.Rig, caughtUp) })
		h.stopDebezium()
		h.waitMoreRows()
		h.StartRelay()
		h.Exec(dropOldSlot)
		h.waitMoreRows()
		stopWriting()

		h.AllowDuplicates("both send the events between init and the connector's stop")
		h.Complete()
		if relayed, rows := h.sentByRelay(), len(h.Outbox()); relayed < 200 || relayed > rows-200 {
			t.Errorf("the relay sent %d of %d rows: it should have sent just those since init", relayed, rows)
		}
	})

	t.Run("to a new slot with the writes paused nothing is repeated", func(t *testing.T) {
		h := startHandover(t, worker)
		h.connector["heartbeat.interval.ms"] = "1000"
		h.connector["heartbeat.action.query"] = "SELECT pg_logical_emit_message(true, 'heartbeat', '')"
		caughtUp, _ := h.importAsDecoderbufs()
		h.startDebezium()
		h.InsertMany(Load{Rows: 50, Keys: 10, PerTransaction: 5})
		h.MustRun("init", "--existing", "skip")
		Eventually(t, "Debezium has passed the new slot's start", func() bool { return Value[bool](h.Rig, caughtUp) })
		h.stopDebezium()
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.StartRelay()
		h.Complete()
		if relayed := h.sentByRelay(); relayed != 30 {
			t.Errorf("%d records are from the relay, want 30", relayed)
		}
	})

	t.Run("a connector that drops its slot when it stops loses nothing", func(t *testing.T) {
		h := startHandover(t, worker)
		h.connector["slot.drop.on.stop"] = "true"
		h.switchToNewSlot(h.stopDebezium)
		Eventually(t, "Debezium has dropped its slot", func() bool {
			return Value[int](h.Rig, "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1", h.Slot) == 0
		})
	})

	t.Run("a connector goes on with the table that its predicate leaves out", func(t *testing.T) {
		h := startHandover(t, worker)
		h.Exec("CREATE TABLE orders (id serial PRIMARY KEY)")
		h.Exec("CREATE PUBLICATION both_tables FOR TABLE outbox, orders")
		prefix := "changes_" + h.Name
		maps.Copy(h.connector, stack.Settings{
			"topic.prefix": prefix, "table.include.list": "public.outbox,public.orders", "publication.name": "both_tables",
			"transforms.outbox.predicate": "is", "predicates": "is", "predicates.is.pattern": ".*\\.outbox",
			"predicates.is.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
		})
		h.switchToNewSlot(func() {
			h.stopDebezium()
			h.Exec("INSERT INTO orders DEFAULT VALUES")
			h.connector["table.include.list"] = "public.orders"
			h.startDebezium()
		})
		Eventually(t, "Debezium has sent the other table's change", func() bool {
			ends, err := h.Admin.ListEndOffsets(t.Context(), prefix+".public.orders")
			return err == nil && len(ends) > 0 && ends.Error() == nil && len(h.ReadTopic(prefix+".public.orders")) > 0
		})
	})

	t.Run("with its offsets deleted Debezium resumes at the slot", func(t *testing.T) {
		h := startHandover(t, worker)
		h.startDebezium()
		h.InsertMany(Load{Rows: 10, Keys: 10})
		h.Complete()
		h.stopDebezium()
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.MustRun("init")
		h.InsertMany(Load{Rows: 30, Keys: 10, PerTransaction: 5})
		h.MustRun("teardown", "--yes")
		Must(t, worker.Request(http.MethodDelete, "/connectors/"+h.Name+"/offsets", nil, nil))
		h.startDebezium()
		h.AllowDuplicates("Debezium had not confirmed its last transaction")
		if duplicates := h.Complete(); duplicates > 10 {
			t.Errorf("%d duplicates, and only Debezium's last transaction, of 10, was unconfirmed", duplicates)
		}
	})
}

func (h handover) distinctIDs() map[string]bool {
	ids := map[string]bool{}
	for _, record := range h.Records() {
		ids[Header(record, "id")] = true
	}
	return ids
}
