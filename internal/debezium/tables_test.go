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

func TestSeveralTablesBecomeAList(t *testing.T) {
	const list, selected = "table.include.list=", "\n>predicate=is\n"
	for lines, want := range map[string]string{
		list + "b.outbox, a.outbox,a.outbox":                                  "a.outbox,b.outbox\nslot: debezium",
		list + `(b|a)\\.Outbox`:                                               `a."Outbox",b."Outbox"`,
		list + `tenant_.*\\.outbox`:                                           "tenant_*.outbox\nslot: debezium",
		list + "tenant_.*.outbox":                                             "tenant_*.*outbox\n",
		list + `my-app\\.Out.*`:                                               `'"my-app"."Out"*'`,
		list + "public.outbox.*":                                              "public.outbox*\n",
		list + "\nschema.include.list=a,b":                                    "a.*,b.*\n",
		list + "a.outbox,b.outbox" + selected + topicPredicate(".*"):          "a.outbox,b.outbox\nslot: debezium",
		list + "a.outbox,b.outbox,b.users" + selected + topicPredicate(".*x"): "a.outbox,b.outbox\nslot: cdcrelay_debezium",
		list + selected + topicPredicate(`shop[.]t_.*[.]outbox`):              "t_*.outbox\nslot: cdcrelay_debezium",
		list + selected + topicPredicate(`.*[.]outbox.*`):                     "'*.outbox*,outbox*.*'\n",
	} {
		wantImport(t, lines, "", "\ntable: "+want)
		wantImport(t, lines, "", "in the header table, unless you place one of that name. With cloudevents on, each table also has its own ce_source.")
	}
	wantImport(t, list+"a.outbox,b.outbox\n"+envelopeWithSchema, "", "envelope-name: shop.{@schema}.{@table}.{aggregatetype}.Value\n")
	wantImport(t, list+"t_.*[.]outbox", "", "Check that table matches your outboxes and nothing else")
	if file, err := importWith(t, list+"a.outbox,a.outbox", ""); err != nil || strings.Contains(file, "one more header") {
		t.Errorf("one table gave %v\n%s", err, file)
	}
}
