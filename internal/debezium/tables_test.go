package debezium

import (
	"strings"
	"testing"
)

func TestConnectorKeepsItsSlotForATableThatIsNoOutbox(t *testing.T) {
	const twoTables, ownSlot = "table.include.list=public.orders,public.outbox\n>predicate=is\n", "table: public.outbox\nslot: cdcrelay_debezium\nkey-format"
	for _, lines := range []string{
		twoTables + topicPredicate(`shop\\.public\\.outbox`),
		twoTables + topicPredicate(".*orders") + ">negate=true",
		twoTables + topicPredicate("shop.public.outbox") + "table.include.list=",
		twoTables + topicPredicate(".*[.]outbox") + "table.include.list=public.*\nschema.include.list=public",
	} {
		wantImport(t, lines, "", ownSlot)
		wantImport(t, lines, "", "the relay does not send the change events")
	}
	wantImport(t, twoTables+topicPredicate(".*outbox"), "", "Keep the connector running for public.orders:")
	wantImport(t, twoTables+topicPredicate(".*Outbox"), "", "transforms.outbox.predicate (")
	wantImport(t, twoTables+topicPredicate("shop.public.outbox|.*orders")+"topic.prefix=${env:P}", "", "topic.prefix (")
	wantImport(t, twoTables+"predicates.is.type=HasHeaderKey", "", "cannot tell which tables")
}

func TestTablesThatDebeziumDoesNotRouteAreLeftOut(t *testing.T) {
	for _, lines := range []string{
		"table.include.list=public.outbox,public.dbz_heartbeat\nheartbeat.action.query=UPDATE dbz_heartbeat SET at = now()",
		"table.include.list=(public|old).outbox\nschema.include.list=public",
		"table.include.list=.*[.]outbox\nschema.include.list=public",
	} {
		wantImport(t, lines, "", "table: public.outbox\nslot: debezium\n")
	}
}

func TestSlotThatGoesWithItsConnectorIsNotAdopted(t *testing.T) {
	file, err := importWith(t, "slot.drop.on.stop=true", "")
	if !strings.Contains(file, "\nslot: cdcrelay_debezium\nkey-format") || !strings.Contains(file, "While the connector runs") || strings.Contains(file, "pg_drop") {
		t.Errorf("gave %v\n%s", err, file)
	}
}
