package config

import (
	"errors"
	"net/url"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/registry"
	"cdcrelay/route"
)

var registrySettings = []setting{
	{name: "subject", usage: "a subject, or a `template` with columns or {@topic} in braces (default " + route.DefaultSubject + ")",
		apply: func(c *Config, text string) error {
			if c.Routing.Subject = text; text != "" {
				return route.CheckSubject(text)
			}
			if c.Routing.ValueFormat == route.Registry {
				c.Routing.Subject = route.DefaultSubject
			}
			return nil
		}},
	freeText("registry-username", "the `name` for a basic login to the registry, such as an API key",
		func(c *Config) *string { return &c.registryLogin.Username }),
	path("registry-password-file", "a `file` with that login's password, read at each request",
		func(c *Config) *credentials.File { return &c.registryLogin.PasswordFile }),
	path("registry-token-file", "a `file` with a bearer token for the registry, read at each request",
		func(c *Config) *credentials.File { return &c.registryLogin.TokenFile }),
	path("registry-ca-file", "a PEM `file` with the registry's CA (default: the system's)",
		func(c *Config) *credentials.File { return &c.registryLogin.CA }),
	path("registry-cert-file", "a PEM `file` with the relay's certificate for the registry, for mutual TLS",
		func(c *Config) *credentials.File { return &c.registryLogin.Certificate }),
	path("registry-key-file", "a PEM `file` with that certificate's key (default: the certificate's file)",
		func(c *Config) *credentials.File { return &c.registryLogin.Key }),
	{name: "registry-url", usage: "the `URL` of a schema registry with Confluent's API, for --value-format registry", apply: applyRegistryURL},
}

// applyRegistryURL comes after the other settings of the registry, because it makes the client from them.
func applyRegistryURL(c *Config, text string) error {
	if text == "" {
		return nil
	}
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" || address.RawQuery+address.Fragment != "" {
		return problem.New(problem.Usage, "not an http or https URL").WithFix("give one address, such as https://registry.example.com:8081")
	}
	if address.User != nil {
		return problem.New(problem.Usage, "the URL holds a login").WithFix("give it in --registry-username and --registry-password-file")
	}
	login := c.registryLogin
	if address.Scheme == "http" && (login.CA.IsSet() || login.Certificate.IsSet()) {
		return errors.New("a certificate is set for the registry, but the URL is not https")
	}
	if (login.PasswordFile.IsSet() || login.TokenFile.IsSet()) && !protectsSecrets(address) {
		return problem.New(problem.Usage, "the registry's login would travel unencrypted").WithFix("use its https address")
	}
	c.Registry = registry.New(address, login)
	return nil
}

// checkRegistry refuses a login that is incomplete, and a setting that would be ignored.
func (c Config) checkRegistry() error {
	login, encodes := c.registryLogin, c.Routing.ValueFormat == route.Registry
	return firstBroken([]rule{
		{encodes && c.Registry == nil, "--value-format registry needs a schema registry", "set --registry-url"},
		{c.Registry == nil && login != credentials.Registry{}, "a login or a certificate is set for a schema registry, but no URL", "set --registry-url, or remove them"},
		{(login.Username != "") != login.PasswordFile.IsSet(), "--registry-username and --registry-password-file need each other", "set both"},
		{login.TokenFile.IsSet() && login.PasswordFile.IsSet(), "both a password and a token are set for the schema registry", "remove one of the two"},
		{login.Key.IsSet() && !login.Certificate.IsSet(), "--registry-key-file is set without its certificate", "set --registry-cert-file"},
		{!encodes && c.Registry != nil, "--registry-url needs --value-format registry", "set that, or remove --registry-url"},
	})
}
