package database

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// ErrRejected marks a login that the server refused. A relay that has been working retries it,
// because a password may be in the middle of its rotation.
var ErrRejected = errors.New("login refused")

// ErrMayNotReplicate marks a role that can log in, but not open a replication connection.
var ErrMayNotReplicate = errors.New("the role may not replicate")

var (
	settingName     = regexp.MustCompile(`[\w.]+`)
	inlinedFunction = regexp.MustCompile(`SQL function "(.+)" during inlining$`)
)

func rejected(cause *problem.Error) error {
	return rejection{ErrRejected, cause}
}

// rejection is a problem that errors.Is also matches with a sentinel such as ErrRejected. Its text is the problem's alone.
type rejection struct {
	mark  error
	cause *problem.Error
}

func (r rejection) Error() string   { return r.cause.Error() }
func (r rejection) Unwrap() []error { return []error{r.mark, r.cause} }

func poolerProblem(answer *pgconn.PgError) error {
	return problem.New(problem.Setup, "the server behaves like a connection pooler, which cannot replicate (%s)", answer.Message).
		WithFix("set --database-url to connect directly to Postgres")
}

func explainConnect(err error, settings *pgconn.Config) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return explainTLS(err, settings)
	}
	switch answer.Code {
	case pgerrcode.InvalidPassword:
		return rejected(problem.New(problem.Setup, "Postgres rejected the password of %q", settings.User).
			WithFix("correct the password in --database-password-file, --database-url, PGPASSWORD or .pgpass"))
	case pgerrcode.InvalidAuthorizationSpecification, pgerrcode.InsufficientPrivilege:
		return rejected(problem.New(problem.Setup, "%s", answer.Message).WithFix("%s", loginFix(answer, settings)))
	case pgerrcode.InvalidCatalogName:
		return problem.New(problem.Setup, "%s", answer.Message).WithFix("correct the database's name in --database-url")
	case pgerrcode.UndefinedObject, pgerrcode.InvalidParameterValue, pgerrcode.CantChangeRuntimeParam, pgerrcode.InvalidName, pgerrcode.SyntaxError:
		return refusedSetting(answer)
	case pgerrcode.ProtocolViolation:
		return poolerProblem(answer)
	}
	return err
}

// refusedSetting explains a session setting that the server does not take: one of the user's, or else a pinned one that
// an old server does not know.
func refusedSetting(answer *pgconn.PgError) error {
	isPinned := func(word string) bool { return pinned[word] != "" }
	if answer.Code == pgerrcode.UndefinedObject && slices.ContainsFunc(settingName.FindAllString(answer.Message, -1), isPinned) {
		return problem.New(problem.Setup, "the server is older than PostgreSQL %d (%s)", oldestVersion, answer.Message).
			WithFix("upgrade it to PostgreSQL %d or later", oldestVersion)
	}
	return problem.New(problem.Usage, "Postgres refuses one of the connection's parameters (%s)", answer.Message).
		WithFix("correct or remove it in --database-url, PGOPTIONS or the service file; a parameter that is not libpq's is sent as a server setting")
}

// explainReplication is explainConnect for a replication connection. It goes by the server's answer, and not by the role's
// attributes, which managed services leave unset.
func explainReplication(err error, settings *pgconn.Config) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return explainTLS(err, settings)
	}
	switch {
	case answer.Code == pgerrcode.InsufficientPrivilege:
		role := sqltext.Identifier(settings.User)
		return rejection{ErrMayNotReplicate, problem.New(problem.Setup, "the role %s may not replicate (%s)", role, answer.Message).
			WithFix("ALTER ROLE %s REPLICATION; or, on RDS and Aurora, GRANT rds_replication TO %s;", role, role)}
	case answer.Code == pgerrcode.SyntaxError, answer.Code == pgerrcode.FeatureNotSupported:
		// A pooler that drops the replication parameter hands the command to an ordinary backend.
		return poolerProblem(answer)
	case answer.Code == pgerrcode.TooManyConnections && strings.Contains(answer.Message, "max_wal_senders"):
		// Senders come and go, so this is refused only at start, like a login.
		return rejected(problem.New(problem.Setup, "Postgres has no free WAL sender (%s)", answer.Message).
			WithFix("raise max_wal_senders, then restart Postgres"))
	}
	return explainConnect(err, settings)
}

// Explain turns a missing right or name, which no retry cures, into a problem with a fix. It returns other errors unchanged.
func Explain(err error) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || problem.KindOf(err) != 0 {
		return err
	}
	if found := replication.RowTooLarge(answer); found != nil {
		return found
	}
	// To plan any query on a table, Postgres parses the SQL functions in its indexes and partition keys.
	if function := inlinedFunction.FindStringSubmatch(answer.Where); function != nil && pgerrcode.IsSyntaxErrororAccessRuleViolation(answer.Code) {
		return problem.New(problem.Setup, "%s, in the %s", answer.Message, answer.Where).
			WithFix("the relay's queries have only pg_catalog on the search path; as the function's owner, with its schema on your search path: "+
				"ALTER FUNCTION %s SET search_path FROM CURRENT;", sqltext.Identifier(function[1]))
	}
	if answer.Code != pgerrcode.InsufficientPrivilege {
		return err
	}
	if answer.Routine == "check_enable_rls" {
		return problem.New(problem.Setup, "%s", answer.Message).
			WithFix("let the relay's role see every row, with BYPASSRLS; `cdcrelay doctor` prints the statement")
	}
	return problem.New(problem.Setup, "%s", err).WithFix("grant that right to the relay's role, or connect as one that has it")
}
