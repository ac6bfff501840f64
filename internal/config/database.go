package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/libpq"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

var (
	illegalInSlot = regexp.MustCompile(`[^a-z0-9_]`)
	// strayAt matches a URL, less its scheme, that has an @ after the host has begun. It leaves alone
	// an @ in a parameter's value, where user names often have one.
	strayAt = regexp.MustCompile(`^[^?]*[@/][^?]*@|^[^@]*\?[^=]*@`)
)

func applyDatabaseURLFile(c *Config, text string) (err error) {
	if text == "" {
		return nil
	}
	if c.DatabaseURL != "" {
		return problem.New(problem.Usage, "--database-url is set too").WithFix("remove one of the two")
	}
	c.DatabaseURLFile = credentials.File{Setting: "database-url-file", Path: text}
	current, err := c.CurrentDatabaseURL()
	if err != nil {
		return err
	}
	return c.nameDatabase(current)
}

// CurrentDatabaseURL returns --database-url, or what --database-url-file holds now. The file is read
// at each call, so that a rotated password takes effect without a restart.
func (c Config) CurrentDatabaseURL() (string, error) {
	if !c.DatabaseURLFile.IsSet() {
		return c.DatabaseURL, nil
	}
	text, err := c.DatabaseURLFile.Secret()
	return strings.TrimSpace(text), err
}

func applyDatabaseAuth(c *Config, text string) (err error) {
	c.DatabaseIAM, err = either("password", "aws-rds-iam")(text)
	if c.DatabaseIAM && c.DatabasePasswordFile.IsSet() {
		return problem.New(problem.Usage, "IAM tokens take the place of --database-password-file").WithFix("remove one of the two")
	}
	return err
}

// nameDatabase checks the connection settings and notes which database they lead to. It names the
// default slot after that database, because all databases of a cluster share one set of slot names.
func (c *Config) nameDatabase(databaseURL string) error {
	scheme, address, isURL := strings.Cut(databaseURL, "://")
	isURL = isURL && !strings.Contains(scheme, "=") // A key=value string may have :// in a value.
	if isURL && scheme != "postgres" && scheme != "postgresql" {
		return problem.New(problem.Usage, "the URL does not start with postgres:// or postgresql://").
			WithFix("remove any quotes, jdbc: prefix or +driver suffix")
	}
	// pgx would take the rest of such a password for a host or a database, which errors and logs then name.
	if isURL && strayAt.MatchString(address) {
		return problem.New(problem.Usage, "the URL has an @ after its host begins, as when a password holds @, / or ?").
			WithFix("percent-encode those symbols in the user name and password: %%40, %%2F and %%3F")
	}
	if err := checkConnectionFiles(databaseURL); err != nil {
		return err
	}
	connection, err := libpq.Parse(databaseURL)
	if problem.KindOf(err) != 0 {
		return err
	}
	if err != nil {
		return problem.New(problem.Usage, "the connection settings, with any PG* variables, cannot be used: %s", safeReason(err)).
			WithFix("write postgres://user:password@host:5432/database, with symbols in the password percent-encoded, or host=… dbname=…")
	}
	c.Database = cmp.Or(connection.Database, connection.User)
	c.Slot = slotFor(c.Database)
	return nil
}

// slotFor returns the default slot name for a database. A name that had to be altered to be legal gets
// a hash, so that two databases never share one.
//
// The result for a given database must never change, because existing relays are found by that name.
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

// safeReason says why pgconn rejected the connection settings, without any part of a password. It drops
// the connection string, which pgconn masks only where it can parse it, and the underlying error, which
// can quote a piece of the password.
func safeReason(err error) string {
	failure, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return "they cannot be parsed"
	}
	failure.ConnString = ""
	reason := strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
	if !strings.HasPrefix(reason, "failed to configure TLS") { // That one's detail is only a file or an sslmode.
		reason, _, _ = strings.Cut(reason, " (")
	}
	return reason
}
