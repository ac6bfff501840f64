package debezium

import (
	"path"
	"regexp"
	"strings"
)

var (
	plainParameter = regexp.MustCompile(`^[\w./:-]+$`)
	// directoryReference matches a reference to Kafka's DirectoryConfigProvider, under the names that it is usually given.
	directoryReference = regexp.MustCompile(`^\$\{(?:dir|directory):([^:}]+):([^:}]+)\}$`)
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
