package credentials

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"cdcrelay/internal/problem"
)

// oauthErrors are the codes of RFC 6749. Nothing else in a refusal is repeated, as a server may quote the request.
var oauthErrors = []string{
	"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope",
}

// Token gets a new bearer token for the broker on host. Its expiry is zero if the issuer gives none.
func (k Kafka) Token(ctx context.Context, host string) (token string, expiry time.Time, err error) {
	if k.Mechanism == MSKIAM {
		return mskToken(ctx, host)
	}
	secret, err := k.CurrentPassword()
	if err != nil {
		return "", expiry, err
	}
	client, err := k.tokenClient()
	if err != nil {
		return "", expiry, err
	}
	grant := clientcredentials.Config{ClientID: k.Username, ClientSecret: secret, TokenURL: k.TokenURL, Scopes: k.Scopes}
	issued, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if err != nil {
		return "", expiry, explainToken(err)
	}
	return issued.AccessToken, issued.Expiry, nil
}

// tokenClient returns an HTTP client that trusts the system's roots and the brokers' CA, since a token server may use either.
func (k Kafka) tokenClient() (*http.Client, error) {
	roots, err := x509.SystemCertPool()
	if err == nil && k.CA.IsSet() {
		err = k.addCA(roots)
	}
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
			TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		},
		// A redirect would take the secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

func explainToken(err error) error {
	if found := ExplainCertificate(err, "the token server", "--kafka-ca-file", "--kafka-oauth-token-url"); found != nil {
		return found
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("the token server of --kafka-oauth-token-url does not answer: %w", failure.Err)
	}
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return errors.New("the answer from --kafka-oauth-token-url holds no token; check that it is the token endpoint")
	}
	status := refusal.Response.StatusCode
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return fmt.Errorf("the token server of --kafka-oauth-token-url is failing (HTTP %d)", status)
	case slices.Contains(oauthErrors, refusal.ErrorCode):
		return problem.New(problem.Setup, "the token server rejects the relay's client (%s)", refusal.ErrorCode).
			WithFix("check the client id in --kafka-username, its secret in --kafka-password[-file], and --kafka-oauth-scopes")
	}
	return problem.New(problem.Setup, "the token server gives no token (HTTP %d)", status).
		WithFix("check that --kafka-oauth-token-url is the token endpoint, and the client's id and secret")
}
