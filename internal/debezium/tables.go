package debezium

import (
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
)

// This file works out which tables are outboxes. In it, either part of a table's name may be a pattern with *.

var (
	tablePattern = regexp.MustCompile(`^[\pL\pN_*-]+(\.[\pL\pN_*-]+)?$`)
	sqlWord      = regexp.MustCompile(`\w+`)
)

func isPattern(table sqltext.TableName) bool { return strings.Contains(table.Schema+table.Name, "*") }

// translateTables sets the tables whose rows the router gets. It returns them, and the others that Debezium captures.
func (t *translation) translateTables(router scope) (outboxes, others []sqltext.TableName) {
	predicate := t.predicateOf(router)
	captured := t.capturedTables()
	for _, table := range captured {
		switch t.selects(predicate, table) {
		case all:
			outboxes = append(outboxes, table)
		case none:
			others = append(others, table)
		case some:
			selected := t.tablesOf(predicate)
			shared, known := intersect(table, selected)
			if selected == nil || !known || !isPattern(table) {
				router.refuse("predicate", "import cannot tell which tables it selects; make it a TopicNameMatches that names their topics")
			}
			outboxes, others = append(outboxes, shared...), append(others, table)
		}
	}
	if outboxes == nil && captured != nil {
		router.refuse("predicate", "the relay routes every row, so it must be a TopicNameMatches that selects the table")
	}
	if outboxes != nil {
		t.setTables(outboxes)
		t.checkHeartbeatQuery(outboxes)
	}
	return outboxes, others
}

// setTables sets the table, or the list, and tells the user what differs from Debezium's.
func (t *translation) setTables(outboxes []sqltext.TableName) {
	var items []string
	for _, table := range outboxes {
		items = append(items, quotePattern(table.Schema)+"."+quotePattern(table.Name))
	}
	tables, err := sqltext.ParseTableSet(strings.Join(items, ","))
	if err != nil {
		t.connector.refuse(t.tableOption(), err.Error())
		return
	}
	t.set("table", tables.String())
	if tables.HasWildcard() {
		t.remind("Check that table matches your outboxes and nothing else, or name them there. The relay reads every table that it matches, " +
			"while Debezium reads only those in its publication.")
	}
	if written := tables.String(); written != strings.ToLower(written) || tables.HasWildcard() {
		t.remind("Check the capitals in table: Debezium matches a name in any case, and the relay does not.")
	}
	if _, single := tables.Single(); !single {
		t.remind("Check that consumers accept one more header: a relay of several tables names each record's table in the header table, " +
			"unless you place one of that name. With cloudevents on, each table also has its own ce_source.")
	}
}

// quotePattern quotes the text around each *.
func quotePattern(pattern string) string {
	pieces := strings.Split(pattern, "*")
	for i, piece := range pieces {
		if piece != "" {
			pieces[i] = sqltext.Identifier(piece)
		}
	}
	return strings.Join(pieces, "*")
}

// capturedTables returns the tables that Debezium reads, apart from those that only serve Debezium itself.
func (t *translation) capturedTables() (tables []sqltext.TableName) {
	c, option := t.connector, t.tableOption()
	for _, pattern := range c.wildcards(option) {
		more := splitTable(pattern)
		if more == nil {
			c.refuse(option, "each entry must match tables as schema.table")
		}
		tables = append(tables, more...)
	}
	if !c.has(option) {
		tables = []sqltext.TableName{{Schema: "*", Name: "*"}}
	}
	if len(tables) > 1 || slices.ContainsFunc(tables, isPattern) {
		if tables = t.inCapturedSchemas(slices.DeleteFunc(tables, t.servesDebezium)); tables == nil {
			c.refuse(option, "it matches no outbox in the schemas that Debezium reads")
		}
	} else if tables != nil {
		t.requireCapturedSchema(tables[0].Schema)
	}
	return tables
}

// requireCapturedSchema refuses a schema list that keeps Debezium from reading the one table that it is given.
func (t *translation) requireCapturedSchema(schema string) {
	for option, mustMatch := range map[string]bool{"schema.include.list": true, "schema.exclude.list": false} {
		if patterns := compileList(t.connector.peek(option)); t.connector.has(option) && patterns != nil && patterns.MatchString(schema) != mustMatch {
			t.connector.refuse(option, "it leaves out the outbox's schema, so Debezium sends no events, and the relay would")
		}
	}
}

// checkHeartbeatQuery reminds the user of a query that works on an outbox, such as one that deletes its old rows.
func (t *translation) checkHeartbeatQuery(outboxes []sqltext.TableName) {
	for _, word := range sqlWord.FindAllString(t.connector.peek("heartbeat.action.query"), -1) {
		names := func(table sqltext.TableName) bool {
			return table.Name != "*" && !disjoint(strings.ToLower(table.Name), strings.ToLower(word))
		}
		if slices.ContainsFunc(outboxes, names) {
			t.remind("Run heartbeat.action.query some other way, if you depend on what it does to the outbox. The relay does not run it.")
		}
	}
}

// servesDebezium reports whether a table is the one for signals, or the one that the heartbeat writes to.
func (t *translation) servesDebezium(table sqltext.TableName) bool {
	name, heartbeat := strings.ToLower(table.Name), strings.ToLower(t.connector.peek("heartbeat.action.query"))
	return strings.EqualFold(table.Schema+"."+name, t.connector.peek("signal.data.collection")) ||
		!isPattern(table) && strings.Contains(name, "heartbeat") && strings.Contains(heartbeat, name)
}

// inCapturedSchemas narrows the tables to the schema list, which Debezium applies as well.
func (t *translation) inCapturedSchemas(tables []sqltext.TableName) (narrowed []sqltext.TableName) {
	c, option := t.connector, "schema.include.list"
	excluding := "schema.exclude.list"
	if t.release == release1 {
		excluding += " schema.blacklist"
		if !c.has(option) {
			option = "schema.whitelist"
		}
	}
	c.refuseRest(excluding, "the relay cannot leave schemas out; name the outboxes in table.include.list, and remove it")
	if !c.has(option) {
		return tables
	}
	var schemas []sqltext.TableName
	for _, schema := range c.wildcards(option) {
		schemas = append(schemas, sqltext.TableName{Schema: schema, Name: "*"})
	}
	for _, table := range tables {
		shared, known := intersect(table, schemas)
		if !known {
			c.refuse(option, "import cannot combine it with the table list; name the schemas there, and remove it")
		}
		narrowed = append(narrowed, shared...)
	}
	return narrowed
}

// splitTable splits a pattern for schema.table into its parts. If it has no dot, any of its * can stand for that.
func splitTable(pattern string) (tables []sqltext.TableName) {
	if !tablePattern.MatchString(pattern) {
		return nil
	}
	if schema, name, qualified := strings.Cut(pattern, "."); qualified {
		return []sqltext.TableName{{Schema: schema, Name: name}}
	}
	for i, character := range pattern {
		if character == '*' {
			tables = append(tables, sqltext.TableName{Schema: pattern[:i+1], Name: pattern[i:]})
		}
	}
	return tables
}

// intersect returns the tables that a pattern shares with any of the others, if they can be written as patterns.
func intersect(table sqltext.TableName, others []sqltext.TableName) (shared []sqltext.TableName, known bool) {
	for _, other := range others {
		if disjoint(table.Schema, other.Schema) || disjoint(table.Name, other.Name) {
			continue
		}
		both := sqltext.TableName{Schema: narrower(table.Schema, other.Schema), Name: narrower(table.Name, other.Name)}
		if both.Schema == "" || both.Name == "" {
			return nil, false
		}
		shared = append(shared, both)
	}
	return shared, true
}
