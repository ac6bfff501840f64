package setup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

// ParseRole reads the value of --grant-to.
func ParseRole(text string) (string, error) {
	role, err := sqltext.ParseName(text)
	// Postgres takes this name, even in quotes, for every role.
	if strings.EqualFold(role, "public") {
		err = errors.New("PUBLIC would give everybody the events and the ledger")
	}
	if err != nil {
		return "", problem.New(problem.Usage, "--grant-to: %s", err).WithFix("name the role that the relay logs in as")
	}
	return role, nil
}

// grants never revokes. It checks its own work, because a GRANT by a role that may not give it can be a mere warning.
func (s script) grants() string {
	onOutbox, alsoDelete := "SELECT", ""
	role := sqltext.Literal(s.GrantTo)
	if s.cfg.Retention != nil {
		onOutbox, alsoDelete = "SELECT, DELETE", fmt.Sprintf(" AND has_table_privilege(%s, outbox, 'DELETE')", role)
	}
	return sqltext.Block(fmt.Sprintf(`%[1]s
%[2]s
DECLARE
  outbox regclass;
  home regnamespace;
BEGIN
%[4]s
  EXECUTE format('GRANT %[3]s ON %%s TO %%I', outbox, %[5]s);
  home := (SELECT relnamespace FROM pg_class WHERE oid = outbox);
  IF NOT has_schema_privilege(%[5]s, home, 'USAGE') THEN
    EXECUTE format('GRANT USAGE ON SCHEMA %%s TO %%I', home, %[5]s);
  END IF;
  IF NOT (has_schema_privilege(%[5]s, home, 'USAGE') AND has_table_privilege(%[5]s, 'cdcrelay.head', 'UPDATE')
    AND has_table_privilege(%[5]s, outbox, 'SELECT')%[6]s) THEN
    RAISE insufficient_privilege USING MESSAGE = 'this role may not grant the rights on the outbox, its schema and the cdcrelay schema';
  END IF;
END;`, prelude, store.GrantSQL(s.GrantTo), onOutbox, s.findOutbox(), role, alsoDelete))
}

func (i *initializer) grant(ctx context.Context, tx pgx.Tx) error {
	if i.GrantTo == "" {
		return nil
	}
	_, err := tx.Exec(ctx, i.grants())
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch answer.Code {
		case pgerrcode.UndefinedObject:
			return problem.New(problem.Setup, "--grant-to: %s", answer.Message).
				WithFix("check its letter case, or have an administrator run: CREATE ROLE %s LOGIN REPLICATION;", sqltext.Identifier(i.GrantTo))
		case pgerrcode.InsufficientPrivilege:
			return problem.New(problem.Setup, "--grant-to: %s", answer.Message).
				WithFix("run init as their owner, or give a DBA the output of the same command with --print-sql")
		}
	}
	return err
}
