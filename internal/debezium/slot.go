package debezium

import (
	"regexp"
	"strings"

	"cdcrelay/internal/sqltext"
)

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// translateSlot has the relay adopt a pgoutput slot. It cannot read another plug-in's, and then gets a slot of its own.
func (t *translation) translateSlot() {
	c := t.connector
	if c.isOn("slot.drop.on.stop") {
		c.refuse("slot.drop.on.stop", "stopping Debezium would destroy the slot; set it to false in Debezium first")
	}
	slot := c.get("slot.name", "debezium")
	if !slotName.MatchString(slot) {
		c.refuse("slot.name", "a slot's name is up to 63 lower-case letters, digits and underscores")
	}
	if strings.EqualFold(c.peek("lsn.flush.mode"), "manual") || strings.EqualFold(c.peek("flush.lsn.source"), "false") {
		t.remind("Let Debezium confirm what it sends first, by removing lsn.flush.mode and flush.lsn.source: the switch goes by its slot's position.")
	}
	switch plugin := strings.ToLower(c.get("plugin.name", "decoderbufs")); {
	case plugin == "pgoutput":
		t.set("slot", slot)
		t.set("publication", strings.ToLower(c.get("publication.name", "dbz_publication")))
		t.switchOn("adopt-slot", true)
	case plugin == "decoderbufs", strings.HasPrefix(plugin, "wal2json"):
		t.handOverToNewSlot(slot)
	default:
		c.refuse("plugin.name", "it must be pgoutput, decoderbufs or wal2json")
	}
}

// handOverToNewSlot names the relay's slot, and lists the steps that leave no gap between the two slots. The new one is made
// while Debezium runs, and has every event from then on. Debezium may stop once it has confirmed all before that.
func (t *translation) handOverToNewSlot(old string) {
	slot := "cdcrelay_" + old
	slot = slot[:min(len(slot), sqltext.MaxNameLength)]
	t.set("slot", slot)
	t.connector.ignoreRest("publication.*", "only pgoutput uses a publication")
	t.remind("Switch over in this order, because the relay cannot take over a slot that is not pgoutput's:")
	t.remind("  1. While the connector runs: cdcrelay init --existing skip, with this file as --config.")
	t.remind("  2. Wait until this is true. On a quiet outbox that needs Debezium's heartbeat; see docs/debezium.md.")
	t.remind("     SELECT old.confirmed_flush_lsn >= new.confirmed_flush_lsn FROM pg_replication_slots old, pg_replication_slots new "+
		"WHERE old.slot_name = %s AND new.slot_name = %s;", sqltext.Literal(old), sqltext.Literal(slot))
	t.remind("  3. Stop the connector, and only then start cdcrelay run. Events since step 1 are sent twice.")
	t.remind("  4. Free the old slot's WAL: SELECT pg_drop_replication_slot(%s);", sqltext.Literal(old))
}
