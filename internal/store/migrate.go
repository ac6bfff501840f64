package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// formatVersion is the format of the schema that this version of cdcrelay reads and writes.
const formatVersion = 2

// SchemaLockSQL waits until no other transaction creates, migrates or drops the schema, or adds a relay to it.
const SchemaLockSQL = "pg_advisory_xact_lock(hashtext('cdcrelay init'))"

const (
	migrateFix     = "run `cdcrelay init --no-slot` with the relay's settings as the role %s, or give a DBA the output of `cdcrelay init --no-slot --print-sql`"
	laterFormatFix = "use the release of cdcrelay that migrated it, or a later one"
)

// ErrSchemaBusy means that a migration gave up because other transactions kept using the schema's tables.
var ErrSchemaBusy = errors.New("the cdcrelay schema was not migrated")

// migrations are named <format>_<topic>.sql. Each is a part of the body of a PL/pgSQL block.
//
//go:embed migrations/*.sql
var migrations embed.FS

// SchemaSQL is one statement that creates the schema, or migrates it from an earlier format. It is safe to repeat.
func SchemaSQL() string {
	var body strings.Builder
	fmt.Fprintf(&body, `DECLARE
  stored_format integer := 0;
BEGIN
PERFORM %[1]s;
IF to_regclass('cdcrelay.format') IS NOT NULL THEN
  stored_format := (SELECT max(version) FROM cdcrelay.format);
END IF;
IF stored_format = %[2]d THEN
  RETURN;
ELSIF stored_format > %[2]d THEN
  RAISE 'the cdcrelay schema has format %%, and this release knows format %[2]d', stored_format USING HINT = '%[3]s';
ELSIF stored_format > 0 THEN
%[4]s
END IF;
`, SchemaLockSQL, formatVersion, laterFormatFix, lockSchemaSQL())
	for format := 1; format <= formatVersion; format++ {
		fmt.Fprintf(&body, "\nIF stored_format < %d THEN\n%sEND IF;\n", format, migrationTo(format))
	}
	body.WriteString("END;")
	return sqltext.Block(body.String())
}

// migrationTo returns the SQL that migrates the schema to a format from the one before it.
func migrationTo(format int) string {
	var sql strings.Builder
	names, _ := fs.Glob(migrations, fmt.Sprintf("migrations/%d_*.sql", format)) // The pattern is well formed.
	for _, name := range names {
		text, _ := migrations.ReadFile(name) // Embedded files can always be read.
		sql.Write(text)
		sql.WriteString("\n")
	}
	if format > 1 {
		fmt.Fprintf(&sql, "%sUPDATE cdcrelay.format SET version = %d;\n", inheritSQL(format), format)
	}
	return sql.String()
}

// lockSchemaSQL takes every lock that a migration needs, before it changes anything.
//
// Running relays lock these tables in several orders, and a reader can hold one for hours while every later
// statement queues behind a waiting migration. So each try waits for less than deadlock_timeout's default in
// all, and a failed one gives back what it had. A role that does not own the tables is refused before it tries.
func lockSchemaSQL() string {
	names := namesOf(func(o object) bool { return o.kind == tableKind && o.since < formatVersion })
	return `DECLARE
  tables regclass[] := array_remove(ARRAY(SELECT to_regclass(unnest('{` + strings.Join(names, ",") + `}'::text[]))), NULL);
  callers_timeout text := current_setting('lock_timeout');
  deadline timestamptz := clock_timestamp() + interval '30 s';
BEGIN
  IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (tables) AND NOT pg_has_role(relowner, 'USAGE')) THEN
    RAISE insufficient_privilege USING MESSAGE = 'only the owner of its tables may migrate the cdcrelay schema';
  END IF;
  PERFORM set_config('lock_timeout', '200ms', true);
  LOOP
    BEGIN
      EXECUTE 'LOCK TABLE ' || array_to_string(tables, ', ');
      EXIT;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() > deadline THEN
        RAISE lock_not_available USING MESSAGE = format('its tables stayed in use for 30 s, by the Postgres processes %s',
          (SELECT array_agg(DISTINCT pid) FROM pg_locks WHERE relation = ANY (tables) AND granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())));
      END IF;
    END;
    PERFORM pg_sleep(0.5 + random() / 2);
  END LOOP;
  PERFORM set_config('lock_timeout', callers_timeout, true);
END;`
}

// Migrate brings a schema of an earlier format up to date, and returns the format that it had. If there is
// no schema, or it needs nothing, the result is 0.
//
// A migration stops the instances of the earlier version for good. So check runs on the migrated schema
// before the commit, and its error undoes everything: a deploy with wrong settings leaves them running.
func (s *Store) Migrate(ctx context.Context, check func() error) (from int, err error) {
	// These time limits notice a connection that has gone silent. The server itself gives up waiting for the tables sooner.
	glance, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if from, err = s.format(glance); err != nil || from == 0 || from >= formatVersion {
		return 0, err
	}
	ctx, cancel = context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	err = s.atomically(ctx, func() error {
		if _, err := s.conn.Exec(ctx, SchemaSQL()); err != nil {
			return fmt.Errorf("migrating the cdcrelay schema: %w", err)
		}
		// Every relay waits for this transaction, so it must not wait long for a lock on the outbox.
		if _, err := s.conn.Exec(ctx, "SET LOCAL lock_timeout = '1s'"); err != nil {
			return err
		}
		return check()
	})
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch answer.Code {
		case pgerrcode.InsufficientPrivilege:
			return 0, s.earlierFormat(ctx, from, ", and this role may not migrate it ("+answer.Message+")")
		case pgerrcode.LockNotAvailable:
			return 0, fmt.Errorf("%w: %s", ErrSchemaBusy, answer.Message)
		}
	}
	if err != nil {
		return 0, err
	}
	return from, nil
}

// format returns the schema's format, or 0 if there is no schema.
func (s *Store) format(ctx context.Context) (version int, err error) {
	var exists bool
	// This reads pg_class because to_regclass uses a cache, which can still say no after a wait for another init's advisory lock.
	err = s.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'cdcrelay' AND relname = 'format')`).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, "SELECT max(version) FROM cdcrelay.format").Scan(&version)
	return version, err
}

// installed reports whether the schema exists, and refuses one of another format.
func (s *Store) installed(ctx context.Context) (bool, error) {
	switch version, err := s.format(ctx); {
	case err != nil || version == 0:
		return false, err
	case version < formatVersion:
		return false, s.earlierFormat(ctx, version, "")
	case version > formatVersion:
		return false, problem.New(problem.Setup, "the cdcrelay schema has format %d, and this release knows format %d", version, formatVersion).
			WithFix(laterFormatFix)
	}
	return true, nil
}

// earlierFormat returns the error for a schema that needs a migration. It says who has to migrate it, and how.
func (s *Store) earlierFormat(ctx context.Context, version int, detail string) error {
	var owner string
	if err := s.conn.QueryRow(ctx, "SELECT relowner::regrole::text FROM pg_class WHERE oid = 'cdcrelay.head'::regclass").Scan(&owner); err != nil {
		return err
	}
	return problem.New(problem.Setup, "the cdcrelay schema has format %d, which must be migrated to format %d%s", version, formatVersion, detail).
		WithFix(migrateFix, owner)
}
