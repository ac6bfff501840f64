package setup

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

const unsentFix = `give one true-or-false expression on the outbox's columns, such as --unsent "status = 'PENDING'"`

// ParseUnsent reads --unsent, which narrows --existing publish.
func ParseUnsent(text string, existing Existing) (*sqltext.Condition, error) {
	if existing != Publish {
		return nil, problem.New(problem.Usage, "--unsent chooses which existing rows to publish").WithFix("add --existing publish")
	}
	condition, err := sqltext.ParseCondition(text)
	if err != nil {
		return nil, problem.New(problem.Usage, "--unsent %v", err).WithFix("%s", unsentFix)
	}
	return &condition, nil
}

// checkUnsent tries the condition on every row before any is skipped, which cannot be undone.
func (i *initializer) checkUnsent(ctx context.Context, tx pgx.Tx, table sqltext.TableName) error {
	if i.Unsent == nil {
		return nil
	}
	// The condition means what it would in the user's own session.
	if _, err := tx.Exec(ctx, "SELECT "+sqltext.UserPathSQL); err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT count(*) FROM %s WHERE (%s AND true) IS NULL", table, i.Unsent)
	if i.cfg.Where != nil {
		query += " AND " + i.cfg.Where.String()
	}
	_, err := tx.Prepare(ctx, "", query)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return problem.New(problem.Usage, "--unsent: %s", answer.Message).WithFix("%s", unsentFix)
	}
	if err != nil {
		return err
	}
	var undecided int64
	err = tx.QueryRow(ctx, query).Scan(&undecided)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		// By now the message could quote a row.
		return problem.New(problem.Usage, "--unsent fails on the outbox's rows, with SQLSTATE %s", answer.Code).
			WithFix("to see why, run: SELECT count(*) FROM %s WHERE %s;", table, i.Unsent)
	}
	if undecided > 0 {
		return problem.New(problem.Usage, "--unsent is NULL for %d rows, which may or may not have been sent", undecided).
			WithFix("write %[1]s IS NOT FALSE to publish them, or %[1]s IS TRUE to skip them", i.Unsent)
	}
	if err == nil {
		_, err = tx.Exec(ctx, "SELECT "+sqltext.SafePathSQL)
	}
	return err
}
