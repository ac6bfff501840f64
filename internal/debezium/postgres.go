package debezium

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
)

var (
	plainParameter = regexp.MustCompile(`^[\w./:-]+$`)
	// directoryReference matches a reference to Kafka's DirectoryConfigProvider, under the names that it is usually given.
	directoryReference = regexp.MustCompile(`^\$\{(?:dir|directory):([^:}]+):([^:}]+)\}$`)
	// oneTable matches a pattern of table.include.list that is meant as the name of one table.
	oneTable = regexp.MustCompile(`^\^?([\pL\pN_-]+)(?:\.|\\\.|\[\.\])([\pL\pN_-]+)\$?$`)
)

func (t *translation) translateDatabase() {
	database := t.connector.under("database.")
	var parameters []string
	for _, p := range []struct{ option, keyword, variable string }{
		{"hostname", "host", "PGHOST"}, {"port", "port", "PGPORT"}, {"dbname", "dbname", "PGDATABASE"}, {"user", "user", "PGUSER"},
		{"sslmode", "sslmode", "PGSSLMODE"}, {"sslrootcert", "sslrootcert", "PGSSLROOTCERT"},
		{"sslcert", "sslcert", "PGSSLCERT"}, {"sslkey", "sslkey", "PGSSLKEY"},
	} {
		switch value := database.take(p.option); {
		case value == "":
		case isReference(value):
			t.remind("Set %s to what database.%s refers to.", p.variable, p.option)
		case p.option == "hostname" && strings.ContainsAny(value, "@?"), p.option == "dbname" && strings.Contains(value, "?"):
			database.refuse(p.option, "it holds part of a URL, which may have a password; give only the name")
		case plainParameter.MatchString(value):
			parameters = append(parameters, p.keyword+"="+value)
		default:
			parameters = append(parameters, p.keyword+"='"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value)+"'")
		}
	}
	t.setUnlessEmpty("database-url", strings.Join(parameters, " "))
	password := database.take("password")
	if file := directoryReference.FindStringSubmatch(password); file != nil {
		t.set("database-password-file", path.Join(file[1], file[2]))
	} else if password != "" {
		t.remind("Put database.password in the variable PGPASSWORD, or in a file named by database-password-file.")
	}
	if database.has("sslkey") {
		t.remind("Convert database.sslkey to PEM, if it is DER.")
	}
	if database.take("sslpassword") != "" {
		t.remind("Put database.sslpassword in the variable PGSSLPASSWORD.")
	}
}

func (t *translation) translateTable() sqltext.TableName {
	c, option := t.connector, t.tableOption()
	isSignalTable := func(pattern string) bool {
		return strings.ReplaceAll(pattern, `\`, "") == c.peek("signal.data.collection")
	}
	patterns := slices.DeleteFunc(splitList(c.get(option, "")), isSignalTable)
	name := oneTable.FindStringSubmatch(strings.Join(patterns, ","))
	if name == nil {
		c.refuse(option, "a relay reads one table, so it must name exactly one, as schema.table")
		return sqltext.TableName{}
	}
	table := sqltext.TableName{Schema: name[1], Name: name[2]}
	t.set("table", table.String())
	if name[0] != strings.ToLower(name[0]) {
		t.remind("Check the capitals in table: Debezium matches a name in any case, and the relay does not.")
	}
	return table
}
