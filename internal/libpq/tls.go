package libpq

import (
	"crypto/tls"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

var tlsVersions = map[string]uint16{
	"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// applyTLS applies requiressl and the limits on the TLS version. Nothing below TLS 1.2 is ever used.
func (given parameters) applyTLS(config *pgconn.Config) error {
	// pgx takes any other word for "postgres", so a misspelt "direct" would allow a connection without TLS.
	if mode := config.SSLNegotiation; mode != "" && mode != "postgres" && mode != "direct" {
		return parameter{name: "sslnegotiation"}.refuse("has an unknown value", "give postgres or direct")
	}
	// As in libpq, a Unix socket never uses TLS.
	secure := func(attempt *pgconn.FallbackConfig) bool { return attempt.TLSConfig != nil || isSocket(attempt) }
	if required := given["requiressl"]; strings.HasPrefix(required.value, "1") && !KeepAttempts(config, secure) {
		return required.refuse("asks for TLS, and sslmode=disable forbids it", "remove one of the two")
	}
	lowest, err := given["ssl_min_protocol_version"].tlsVersion(tls.VersionTLS12)
	if err != nil {
		return err
	}
	limit := given["ssl_max_protocol_version"]
	highest, err := limit.tlsVersion(tls.VersionTLS13)
	if err != nil {
		return err
	}
	if lowest = max(lowest, tls.VersionTLS12); highest < lowest {
		return limit.refuse("is below "+tls.VersionName(lowest)+", the lowest version that is allowed", "raise it, or remove it")
	}
	for _, attempt := range attempts(config) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = lowest, highest
		}
	}
	return nil
}

func (p parameter) tlsVersion(byDefault uint16) (uint16, error) {
	if p.value == "" {
		return byDefault, nil
	}
	version, known := tlsVersions[strings.ToLower(p.value)]
	if !known {
		return 0, p.refuse("is not a version of TLS", "give TLSv1.2 or TLSv1.3")
	}
	return version, nil
}
