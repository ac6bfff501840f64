package debezium

import "cmp"

// release is the Debezium that a connector was written for. Some options mean one thing to Debezium 1, and nothing to later ones.
type release int

const (
	anyRelease release = iota
	release1
	release2OrLater
)

// releaseOf tells the release by the connector's logical name. Debezium 1 requires it in database.server.name, and later
// releases in topic.prefix. A connector with both runs on either.
func releaseOf(connector Options) release {
	switch old, current := connector["database.server.name"] != "", connector["topic.prefix"] != ""; {
	case old && !current:
		return release1
	case current && !old:
		return release2OrLater
	}
	return anyRelease
}

// logicalNameOption is the option that begins the names of Debezium's own topics and schemas.
func (t *translation) logicalNameOption() string {
	if t.release == release1 {
		return "database.server.name"
	}
	return "topic.prefix"
}

// tableOption is the option that names the outbox. Debezium 1 falls back on table.whitelist. Later releases ignore that, but
// it still says which table was meant.
func (t *translation) tableOption() string {
	const current, old = "table.include.list", "table.whitelist"
	if t.connector.has(current) || !t.connector.has(old) {
		return current
	}
	if t.release != release1 {
		t.remind("Check that no other table holds events: Debezium 2 and later ignore %s, and the relay reads only the tables that it names.", old)
	}
	return old
}

// keyColumn returns the column of the record's key. Debezium 1 takes it from payload.id where key is not set, or is NULL in a row.
func (t *translation) keyColumn(fields scope) string {
	const byDefault = "aggregateid"
	key := fields.get("key", "")
	if t.release == release2OrLater {
		fields.ignoreRest("payload.id", onlyRelease1)
		return cmp.Or(key, byDefault)
	}
	fallback := fields.get("payload.id", byDefault)
	switch {
	case key == "" && t.release == anyRelease && fallback != byDefault:
		fields.refuse("payload.id", "Debezium 1 takes the key from it and later releases do not, and this connector could be for either; "+
			"name the key's column in table.field.event.key")
	case key != "" && key != fallback && (t.release == release1 || fields.has("payload.id")):
		t.remind("Check that key-column is never NULL: Debezium 1 then takes the key from table.field.event.payload.id, and the relay does not.")
	}
	return cmp.Or(key, fallback)
}
