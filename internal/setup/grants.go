package setup

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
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

func (s script) grants() string {
	return sqltext.Block(prelude + "\n" + s.install.GrantSQL(s.GrantTo, s.cfg.Retention != nil))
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
