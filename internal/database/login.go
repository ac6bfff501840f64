package database

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
)

// setPassword takes the password from a file or from IAM, if the settings ask for that, in place of the URL's or PGPASSWORD.
func setPassword(ctx context.Context, cfg config.Config, settings *pgconn.Config) (err error) {
	switch {
	case cfg.DatabasePasswordFile.IsSet():
		settings.Password, err = cfg.DatabasePasswordFile.Secret()
	case cfg.DatabaseIAM:
		// The token is sent as a plain password, so sslmode=prefer must not fall back to an unencrypted connection.
		settings.Fallbacks = slices.DeleteFunc(settings.Fallbacks, isPlaintext)
		if settings.TLSConfig == nil || len(settings.Fallbacks) > 0 {
			return problem.New(problem.Usage, "--database-auth aws-rds-iam needs TLS, and one host").
				WithFix("give the instance's or the cluster's endpoint in --database-url, with sslmode=verify-full")
		}
		ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
		defer cancel()
		settings.Password, err = credentials.RDSToken(ctx, settings.Host, settings.Port, settings.User)
	}
	return err
}

func isPlaintext(attempt *pgconn.FallbackConfig) bool { return attempt.TLSConfig == nil }

// explainTLS turns a failure of TLS, which ends a connection before the server sees the login, into a problem.
func explainTLS(err error, settings *pgconn.Config) error {
	if found := credentials.ExplainCertificate(err, "Postgres", "sslrootcert or PGSSLROOTCERT", "--database-url"); found != nil {
		return rejected(found)
	}
	if alert := credentials.CertificateAlert(err); alert != "" {
		return rejected(problem.New(problem.Setup, "Postgres rejected the client certificate (%s)", alert).
			WithFix("give a current one, signed by the CA in the server's ssl_ca_file, in sslcert and sslkey"))
	}
	// pgconn has no types for these errors. No retry makes the server offer another kind of login.
	for parameter, text := range map[string]string{"require_auth": "authentication method requirement", "channel_binding": "channel binding", "sslcertmode": "SSL certificate"} {
		if strings.Contains(err.Error(), text) && !strings.Contains(err.Error(), "dial error") {
			return rejected(problem.New(problem.Setup, "Postgres does not offer the login that %s demands (%s)", parameter, problem.From(err, "").Cause).
				WithFix("check that this is the right server; then change the role's method in pg_hba.conf, or %s in --database-url or its variable", parameter))
		}
	}
	// pgconn has no type for this. Where plaintext is allowed too, the connection failed for another reason.
	needsTLS := settings.TLSConfig != nil && !slices.ContainsFunc(settings.Fallbacks, isPlaintext)
	if needsTLS && strings.Contains(err.Error(), "server refused TLS connection") {
		return rejected(problem.New(problem.Setup, "Postgres does not offer TLS, which the relay's settings require").
			WithFix("set ssl = on in the server, or sslmode=disable in --database-url if the network is trusted"))
	}
	return err
}

// loginFix is the remedy for a refusal that is not about the password.
func loginFix(answer *pgconn.PgError, settings *pgconn.Config) string {
	switch {
	case strings.Contains(answer.Message, "no encryption") && settings.TLSConfig == nil:
		return "if the server takes only TLS, set sslmode=verify-full and sslrootcert in --database-url; otherwise add a line to pg_hba.conf"
	case strings.Contains(answer.Message, "certificate"):
		return "give a client certificate whose common name is the role, in sslcert and sslkey"
	case strings.HasPrefix(answer.Message, "PAM authentication failed"): // How RDS refuses a token.
		return "on RDS, use --database-auth aws-rds-iam, allow the relay's IAM role rds-db:connect for this database user, " +
			"and set rds.iam_auth_for_replication to 1"
	}
	return "check that the role " + strconv.Quote(settings.User) + " exists, may log in and connect, and has a line in pg_hba.conf"
}
