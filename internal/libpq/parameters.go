package libpq

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
)

// variables lists the keywords of libpq 14 to 18 that pgx does not know, each with its variable if it has one.
var variables = map[string]string{
	// These work.
	"hostaddr": "PGHOSTADDR", "fallback_application_name": "",
	"keepalives": "", "keepalives_idle": "", "keepalives_interval": "", "keepalives_count": "", "tcp_user_timeout": "",
	"requiressl": "PGREQUIRESSL", "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",

	// These are refused where they would have an effect.
	"sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR", "requirepeer": "PGREQUIREPEER", "gssencmode": "PGGSSENCMODE",
	"scram_client_key": "", "scram_server_key": "", "oauth_issuer": "", "oauth_client_id": "", "oauth_client_secret": "", "oauth_scope": "",

	// These are dropped. Only the primary is accepted, so the order of the hosts makes no difference. The others are
	// obsolete, or for debugging, or options of a GSSAPI login, which the relay never makes.
	"load_balance_hosts": "", "sslcompression": "", "authtype": "", "tty": "", "sslkeylogfile": "", "gsslib": "", "gssdelegation": "",
}

// parameter is a keyword's value, and the keyword or variable in which the user gave it. An empty value means "not set".
type parameter struct{ name, value string }

// parameters holds the values of the keywords in variables.
type parameters map[string]parameter

// takeParameters moves those keywords out of the session settings, where pgx has put them, and fills in the rest from
// the environment.
func takeParameters(sessionSettings map[string]string) parameters {
	given := parameters{}
	for keyword, variable := range variables {
		if value, isSet := sessionSettings[keyword]; isSet {
			given[keyword] = parameter{keyword, value}
			delete(sessionSettings, keyword)
		} else if value := os.Getenv(variable); value != "" {
			given[keyword] = parameter{variable, value}
		}
	}
	return given
}

// refuse names the parameter and never its value, which could be a secret.
func (p parameter) refuse(reason, fix string) error {
	return problem.New(problem.Usage, "%s %s", p.name, reason).WithFix("%s", fix)
}

// refuseUnsupported refuses each demand for a check or a login that the relay cannot make.
func (given parameters) refuseUnsupported(config *pgconn.Config) error {
	if mode := given["gssencmode"]; !slices.Contains([]string{"", "disable", "prefer"}, mode.value) {
		return mode.refuse("must be disable or prefer, because the relay has no GSSAPI encryption", "remove it, and encrypt with sslmode=verify-full")
	}
	if peer := given["requirepeer"]; peer.value != "" && slices.ContainsFunc(attempts(config), isSocket) {
		return peer.refuse("is not supported: the relay cannot check which user owns a Unix socket",
			"remove it, and keep the socket in a directory that only Postgres may write to; or connect by TCP with sslmode=verify-full")
	}
	for _, keyword := range []string{"scram_client_key", "scram_server_key", "oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"} {
		if login := given[keyword]; login.value != "" {
			return login.refuse("is not supported: the relay cannot log in that way", "remove it, and log in with a password or a client certificate")
		}
	}
	return given.refuseRevocationLists(config)
}

func (given parameters) refuseRevocationLists(config *pgconn.Config) error {
	const (
		reason = "is not supported: the relay checks no revocation list, and would accept a revoked certificate"
		fix    = "give sslrootcert a CA that has revoked no server's certificate, and remove the list. " +
			"An empty value in --database-url overrides a variable or the default file: sslcrl= in a URL, and sslcrl='' in a key=value string"
	)
	for _, attempt := range attempts(config) {
		if attempt.TLSConfig == nil {
			continue
		}
		for _, keyword := range []string{"sslcrl", "sslcrldir"} {
			if list := given[keyword]; list.value != "" {
				return list.refuse(reason, fix)
			}
		}
		// libpq reads this file without being told to, whenever it has a CA to check the server against.
		home, _ := os.UserHomeDir() // Without a home directory there is no such file.
		byDefault := filepath.Join(home, ".postgresql", "root.crl")
		if _, isSet := given["sslcrl"]; !isSet && attempt.TLSConfig.RootCAs != nil {
			if _, err := os.Stat(byDefault); err == nil {
				return parameter{name: byDefault + ", the default of sslcrl,"}.refuse(reason, fix)
			}
		}
	}
	return nil
}
