package config

import (
	"net/url"
	"os"
	"regexp"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

// fileParameter finds the files in a connection string of either form. pgx reads them as it parses the string.
var fileParameter = regexp.MustCompile(`\b(sslrootcert|sslcert|sslkey|passfile|servicefile)\s*=\s*('[^']*'|[^\s&]+)`)

var postgresFileVariables = []string{"PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY", "PGPASSFILE", "PGSERVICEFILE"}

// checkConnectionFiles refuses connection settings that name a huge or endless file, such as /dev/zero,
// because pgx would read all of it into memory.
func checkConnectionFiles(databaseURL string) error {
	paths := map[string]string{}
	for _, variable := range postgresFileVariables {
		paths[variable] = os.Getenv(variable)
	}
	for _, match := range fileParameter.FindAllStringSubmatch(databaseURL, -1) {
		path := strings.Trim(match[2], "'")
		if unescaped, err := url.QueryUnescape(path); err == nil && strings.Contains(databaseURL, "://") {
			path = unescaped
		}
		paths[match[1]] = path
	}
	for name, path := range paths {
		if smallfile.TooLarge(path) {
			return problem.New(problem.Usage, "the file of %s cannot be used: %v", name, smallfile.ErrTooLarge).WithFix("check its path")
		}
	}
	return nil
}
