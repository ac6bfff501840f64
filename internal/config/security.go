package config

import (
	"errors"
	"net/netip"
	"net/url"
	"strings"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
)

var kafkaSecuritySettings = []setting{
	{name: "kafka-sasl", usage: "the SASL `mechanism`: plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam",
		apply: func(c *Config, text string) error {
			if text == "" {
				return nil
			}
			mechanism, err := oneOf(text, string(credentials.Plain),
				string(credentials.SCRAM256), string(credentials.SCRAM512), string(credentials.OAuthBearer), string(credentials.MSKIAM))
			c.Kafka.Mechanism = credentials.Mechanism(mechanism)
			return err
		}},
	freeText("kafka-username", "the SASL user's `name`, or the OAuth client id",
		func(c *Config) *string { return &c.Kafka.Username }),
	{name: "kafka-password", shape: password, usage: "the SASL `password`, or the OAuth client secret; ps shows flags, so prefer the variable or a file",
		apply: func(c *Config, text string) error {
			c.Kafka.Password = strings.Trim(text, "\r\n")
			return nil
		}},
	path("kafka-password-file", "a `file` with the SASL password, read at each connection",
		func(c *Config) *credentials.File { return &c.Kafka.PasswordFile }),
	{name: "kafka-oauth-token-url", usage: "the https `URL` of the OAuth token endpoint",
		apply: store(checked(checkTokenURL), func(c *Config) *string { return &c.Kafka.TokenURL })},
	{name: "kafka-oauth-scopes", shape: list, usage: "the OAuth `scopes` to ask for, comma-separated",
		apply: func(c *Config, text string) error {
			if text != "" {
				c.Kafka.Scopes = splitList(text)
			}
			return nil
		}},
	path("kafka-ca-file", "a PEM `file` with the brokers' CA (default: the system's)",
		func(c *Config) *credentials.File { return &c.Kafka.CA }),
	path("kafka-cert-file", "a PEM `file` with the relay's certificate, for mutual TLS",
		func(c *Config) *credentials.File { return &c.Kafka.Certificate }),
	path("kafka-key-file", "a PEM `file` with that certificate's key (default: the certificate's file)",
		func(c *Config) *credentials.File { return &c.Kafka.Key }),
	{name: "kafka-tls", shape: toggle, usage: "TLS to Kafka; SASL or a certificate turns it on, unless --kafka-tls=false",
		apply: applyKafkaTLS},
}

// applyKafkaTLS turns TLS on by default wherever another setting shows that the cluster is secured.
func applyKafkaTLS(c *Config, text string) (err error) {
	if text == "" {
		c.Kafka.TLS = c.Kafka.Mechanism != "" || c.Kafka.CA.IsSet() || c.Kafka.Certificate.IsSet()
		return nil
	}
	c.Kafka.TLS, err = parseToggle(text)
	return err
}

// checkTokenURL allows plain HTTP only to this machine, because the request carries the client secret.
func checkTokenURL(text string) error {
	if text == "" {
		return nil
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" {
		return errors.New("not a URL")
	}
	if parsed.User != nil {
		return problem.New(problem.Usage, "the URL holds a login").
			WithFix("give the client id in --kafka-username and its secret in --kafka-password-file")
	}
	if !protectsSecrets(parsed) {
		return errors.New("the client secret would travel unencrypted")
	}
	return nil
}

// protectsSecrets reports whether a request to the URL is encrypted, or stays on this machine.
func protectsSecrets(target *url.URL) bool {
	address, _ := netip.ParseAddr(target.Hostname())
	return target.Scheme == "https" || target.Scheme == "http" && (address.IsLoopback() || target.Hostname() == "localhost")
}

// rule is a condition on several settings, with what to say if it is broken.
type rule struct {
	broken     bool
	cause, fix string
}

func firstBroken(rules []rule) error {
	for _, rule := range rules {
		if rule.broken {
			return problem.New(problem.Usage, "%s", rule.cause).WithFix("%s", rule.fix)
		}
	}
	return nil
}

// checkKafkaSecurity refuses a login that is incomplete. It also refuses a setting that would be
// ignored, because its user believes that it protects something.
func checkKafkaSecurity(k credentials.Kafka) error {
	hasPassword := k.Password != "" || k.PasswordFile.IsSet()
	needsLogin := k.Mechanism != "" && k.Mechanism != credentials.MSKIAM
	isOAuth := k.Mechanism == credentials.OAuthBearer
	return firstBroken([]rule{
		{k.Password != "" && k.PasswordFile.IsSet(), "both --kafka-password and --kafka-password-file are set", "remove one of the two"},
		{needsLogin && k.Username == "", "--kafka-sasl needs a user name or client id", "set --kafka-username"},
		{needsLogin && !hasPassword, "--kafka-sasl needs a password or client secret", "set --kafka-password-file or CDCRELAY_KAFKA_PASSWORD"},
		{!needsLogin && (hasPassword || k.Username != ""), "a Kafka user name or password is set, but no mechanism that uses one",
			"set --kafka-sasl to plain, scram-sha-256, scram-sha-512 or oauthbearer, or remove them"},
		{isOAuth && k.TokenURL == "", "--kafka-sasl oauthbearer needs a token server", "set --kafka-oauth-token-url"},
		{!isOAuth && (k.TokenURL != "" || k.Scopes != nil), "a --kafka-oauth setting is given without OAuth", "set --kafka-sasl oauthbearer, or remove it"},
		{k.Key.IsSet() && !k.Certificate.IsSet(), "--kafka-key-file is set without its certificate", "set --kafka-cert-file"},
		// With OAuth, the CA may be there for the token server.
		{!k.TLS && (k.Certificate.IsSet() || k.CA.IsSet() && !isOAuth), "a Kafka certificate is set, but --kafka-tls is false", "remove one of the two"},
	})
}
