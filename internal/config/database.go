package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

var (
	illegalInSlot = regexp.MustCompile(`[^a-z0-9_]`)
	// strayAt allows an @ in a parameter's value, where user names often have one.
	strayAt = regexp.MustCompile(`^[^?]*[@/][^?]*@|^[^@]*\?[^=]*@`)
)

// nameDatabase also names the slot after it, because slot names are shared by a whole cluster.
func (c *Config) nameDatabase(databaseURL string) error {
	scheme, _, isURL := strings.Cut(databaseURL, "://")
	if isURL && !strings.Contains(scheme, "=") && scheme != "postgres" && scheme != "postgresql" {
		return problem.New(problem.Usage, "the URL does not start with postgres:// or postgresql://").
			WithFix("remove any quotes, jdbc: prefix or +driver suffix")
	}
	// pgx would take the rest of such a password for a host or a database, which errors and logs then name.
	if _, address, _ := strings.Cut(databaseURL, "://"); isURL && !strings.Contains(scheme, "=") && strayAt.MatchString(address) {
		return problem.New(problem.Usage, "the URL has an @ after its host begins, as when a password holds @, / or ?").
			WithFix("percent-encode those symbols in the user name and password: %%40, %%2F and %%3F")
	}
	if err := checkConnectionFiles(databaseURL); err != nil {
		return err
	}
	connection, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return problem.New(problem.Usage, "the connection settings, with any PG* variables, cannot be used: %s", safeReason(err)).
			WithFix("write postgres://user:password@host:5432/database, with symbols in the password percent-encoded, or host=… dbname=…")
	}
	c.Database = cmp.Or(connection.Database, connection.User)
	c.Slot = slotFor(c.Database)
	return nil
}

// slotFor must never change what it gives for a database: running relays are found by that name.
func slotFor(database string) string {
	exact := "cdcrelay_" + database
	slot := illegalInSlot.ReplaceAllString(strings.ToLower(exact), "_")
	if slot == exact && len(slot) <= sqltext.MaxNameLength {
		return slot
	}
	hash := sha256.Sum256([]byte(database))
	suffix := fmt.Sprintf("_%x", hash[:4])
	return slot[:min(len(slot), sqltext.MaxNameLength-len(suffix))] + suffix
}

func checkSlot(slot string) error {
	if illegalInSlot.MatchString(slot) || len(slot) > sqltext.MaxNameLength {
		return problem.New(problem.Usage, "not a legal slot name").
			WithFix("use at most %d lower-case letters, digits and underscores", sqltext.MaxNameLength)
	}
	return nil
}

// safeReason is pgconn's reason without the connection string, which it masks only where it can parse
// it, and without the underlying error, which can quote a piece of the password.
func safeReason(err error) string {
	failure, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return "they cannot be parsed"
	}
	failure.ConnString = ""
	reason := strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
	if !strings.HasPrefix(reason, "failed to configure TLS") { // That one names a file or an sslmode.
		reason, _, _ = strings.Cut(reason, " (")
	}
	return reason
}
