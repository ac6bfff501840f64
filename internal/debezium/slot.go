package debezium

import (
	"cmp"
	"regexp"
	"strings"

	"cdcrelay/internal/sqltext"
)

const stopStep = "  3. Stop the connector, and only then start cdcrelay run. Events since step 1 are sent twice."

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// translateSlot has the relay adopt the connector's slot. It gets a slot of its own where that one is another plug-in's, goes
// with the connector, or is still needed for other tables.
func (t *translation) translateSlot(others []sqltext.TableName) {
	c := t.connector
	dropsSlot := c.isOn("slot.drop.on.stop")
	if strings.EqualFold(c.peek("lsn.flush.mode"), "manual") || strings.EqualFold(c.peek("flush.lsn.source"), "false") {
		t.remind("Let Debezium confirm what it sends first, by removing lsn.flush.mode and flush.lsn.source: the switch goes by its slot's position.")
	}
	switch plugin := strings.ToLower(c.get("plugin.name", "decoderbufs")); {
	case plugin != "pgoutput" && plugin != "decoderbufs" && !strings.HasPrefix(plugin, "wal2json"):
		c.refuse("plugin.name", "it must be pgoutput, decoderbufs or wal2json")
	case others != nil:
		t.handOverBesideConnector(others)
	case dropsSlot:
		t.startHandOver("slot.drop.on.stop makes the connector drop its slot when it stops")
		t.remind(stopStep)
	case plugin != "pgoutput":
		old := t.startHandOver("the relay cannot take over a slot that is not pgoutput's")
		t.remind(stopStep)
		t.remind("  4. Free the old slot's WAL: SELECT pg_drop_replication_slot(%s);", sqltext.Literal(old))
	default:
		t.adoptSlot()
	}
}

// oldSlot returns the name of the connector's slot.
func (t *translation) oldSlot() string {
	slot := t.connector.get("slot.name", "debezium")
	if !slotName.MatchString(slot) {
		t.connector.refuse("slot.name", "a slot's name is up to 63 lower-case letters, digits and underscores")
	}
	return slot
}

// adoptSlot leaves a name that is a reference to the user. Forgetting it loses nothing, since init adopts only what exists.
func (t *translation) adoptSlot() {
	c := t.connector
	if isReference(c.take("slot.name")) {
		t.remind("Set CDCRELAY_SLOT to what slot.name refers to.")
	} else {
		t.set("slot", t.oldSlot())
	}
	if publication := c.take("publication.name"); isReference(publication) {
		t.remind("Set CDCRELAY_PUBLICATION to what publication.name refers to, in lower case.")
	} else {
		t.set("publication", strings.ToLower(cmp.Or(publication, "dbz_publication")))
	}
	t.switchOn("adopt-slot", true)
}

// startHandOver names the relay's slot, lists the steps that leave no gap between the two slots, and returns the old one's name.
// The new one is made while Debezium runs, and has every event from then on. Debezium may stop once it has confirmed all before that.
func (t *translation) startHandOver(reason string) (old string) {
	old = t.oldSlot()
	slot := "cdcrelay_" + old
	slot = slot[:min(len(slot), sqltext.MaxNameLength)]
	t.set("slot", slot)
	t.connector.ignoreRest("publication.*", "the relay makes a publication of its own")
	t.remind("Switch over in this order, because %s:", reason)
	t.remind("  1. While the connector runs: cdcrelay init --existing skip, with this file as --config.")
	t.remind("  2. Wait until this is true. On a quiet outbox that needs Debezium's heartbeat; see docs/debezium.md.")
	t.remind("     SELECT old.confirmed_flush_lsn >= new.confirmed_flush_lsn FROM pg_replication_slots old, pg_replication_slots new "+
		"WHERE old.slot_name = %s AND new.slot_name = %s;", sqltext.Literal(old), sqltext.Literal(slot))
	return old
}

// handOverBesideConnector takes only the outboxes from a connector that also sends other tables' changes.
func (t *translation) handOverBesideConnector(others []sqltext.TableName) {
	var names []string
	for _, table := range others {
		if names = append(names, table.Schema+"."+table.Name); isPattern(table) {
			names[len(names)-1] = "the other tables of " + names[len(names)-1]
		}
	}
	t.remind("Keep the connector running for %s: the relay does not send the change events of a table that is no outbox.", strings.Join(names, ", "))
	old := t.startHandOver("the connector keeps its slot")
	t.remind("  3. Make the connector's %s leave out the relay's tables, and only then start cdcrelay run. Events since step 1 are sent twice.", t.tableOption())
	t.remind("  If nothing reads those change events, stop the connector in step 3 instead, and then: SELECT pg_drop_replication_slot(%s);", sqltext.Literal(old))
}
