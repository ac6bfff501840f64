// Package libpq reads Postgres connection settings as libpq does: a URL or a keyword/value string, a service file, and
// the PG* variables.
//
// pgx does most of that. It sends each keyword that it does not know to the server as a session setting, which the server
// refuses, and it overlooks the matching variables. This package handles those keywords. Each one works, or is dropped
// because that is harmless, or is refused by name because the connection would be less secure than the user asked for.
package libpq

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Parse reads the settings, and the files that they name. Its error is a problem.Usage for a keyword that it refuses,
// and otherwise pgx's own, which may quote a password.
func Parse(connString string) (*pgx.ConnConfig, error) {
	settings, err := pgx.ParseConfig(connString)
	readable := settings
	if err != nil {
		// pgx wants one port for each host, and does not know that hostaddr may list the hosts.
		if readable, _ = pgx.ParseConfig(override(connString, "port", "5432")); readable == nil {
			return nil, err
		}
	}
	given := takeParameters(readable.RuntimeParams)
	if addresses := given["hostaddr"]; addresses.value != "" {
		settings, err = parseWithAddresses(connString, addresses)
	}
	if err != nil {
		return nil, err
	}
	takeParameters(settings.RuntimeParams)
	if fallback := given["fallback_application_name"].value; fallback != "" && settings.RuntimeParams["application_name"] == "" {
		settings.RuntimeParams["application_name"] = fallback
	}
	config := &settings.Config
	if err := cmp.Or(given.applyTLS(config), given.refuseUnsupported(config), given.applyTCP(config)); err != nil {
		return nil, err
	}
	return settings, nil
}

var endsWithoutValue = regexp.MustCompile(`(^|\s)\w+\s*=\s*$`)

// override sets a keyword in a connection string of either form. In both, the last value of a keyword is the one that counts.
func override(connString, keyword, value string) string {
	if strings.HasPrefix(connString, "postgres://") || strings.HasPrefix(connString, "postgresql://") {
		separator := "?"
		if strings.Contains(connString, "?") {
			connString, separator = strings.TrimSuffix(connString, "&"), "&"
		}
		if strings.HasSuffix(connString, "?") {
			separator = ""
		}
		return connString + separator + keyword + "=" + url.PathEscape(value)
	}
	if endsWithoutValue.MatchString(connString) {
		connString += "''"
	}
	return connString + " " + keyword + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
}

// attempts lists each way in which pgx will try to connect: every host, with or without TLS or both.
func attempts(config *pgconn.Config) []*pgconn.FallbackConfig {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	return append([]*pgconn.FallbackConfig{first}, config.Fallbacks...)
}

// KeepAttempts removes the ways to connect for which keep is false. If none would be left, it changes nothing and returns false.
func KeepAttempts(config *pgconn.Config, keep func(*pgconn.FallbackConfig) bool) bool {
	var kept []*pgconn.FallbackConfig
	for _, attempt := range attempts(config) {
		if keep(attempt) {
			kept = append(kept, attempt)
		}
	}
	if len(kept) == 0 {
		return false
	}
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = kept[0].Host, kept[0].Port, kept[0].TLSConfig, kept[1:]
	return true
}

func isSocket(attempt *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(attempt.Host, attempt.Port)
	return network == "unix"
}
