package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
)

const (
	requestLimit = 10 * time.Second
	// requestsPerSecond is below the 75 reads a second that Confluent Cloud allows all of a registry's clients together.
	requestsPerSecond = 50
	longestRetryAfter = time.Minute
	maxAnswerBytes    = 4 << 20
)

// client is the library's client, with what that leaves to its caller: pacing, limits, and secrets that can change.
type client struct {
	sr        *sr.Client
	http      *http.Client
	transport *http.Transport
	host      string
	login     credentials.Registry
	pace      *rate.Limiter
	// pausedUntil is the end of the latest Retry-After, in Unix milliseconds.
	pausedUntil atomic.Int64
}

func newClient(address *url.URL, login credentials.Registry) *client {
	c := &client{host: address.Host, login: login, pace: rate.NewLimiter(requestsPerSecond, requestsPerSecond)}
	c.transport = &http.Transport{DialTLSContext: c.dialTLS, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 4}
	c.http = &http.Client{
		Transport: c, Timeout: requestLimit,
		// A redirect could take the login to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	// NewClient fails only without a URL or an HTTP client.
	c.sr, _ = sr.NewClient(sr.URLs(address.String()), sr.HTTPClient(c.http), sr.UserAgent("cdcrelay"), sr.PreReq(c.prepare))
	return c
}

// prepare waits for a request's turn, which does not count against its time limit, and adds the login.
func (c *client) prepare(request *http.Request) error {
	if err := poll.Sleep(request.Context(), time.Until(time.UnixMilli(c.pausedUntil.Load()))); err != nil {
		return err
	}
	if err := c.pace.Wait(request.Context()); err != nil {
		return err
	}
	return c.login.Authorize(request)
}

func (c *client) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // The transport has just joined them.
	config, err := c.login.TLSConfig(host)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: requestLimit}, Config: config}).DialContext(ctx, network, address)
}

// RoundTrip notes a Retry-After, and bounds the answer's size.
func (c *client) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil && response.StatusCode >= http.StatusBadRequest {
		c.pausedUntil.Store(time.Now().Add(min(time.Duration(seconds)*time.Second, longestRetryAfter)).UnixMilli())
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	return response, nil
}

// CloseIdleConnections is called by that of the http.Client.
func (c *client) CloseIdleConnections() { c.transport.CloseIdleConnections() }

var slow = event.Obstacle{
	Cause: event.RegistrySlow, Detail: "the schema registry is slow to answer", Fix: "check its health, and the network on the way to it",
}

// explain puts a failed request into words that stay the same while the cause does. It never repeats the answer's body,
// in which a proxy may echo the login.
func (c *client) explain(err error) event.Obstacle {
	server := "the schema registry at " + c.host
	obstacle := func(cause event.WaitCause, fix, what string, args ...any) event.Obstacle {
		return event.Obstacle{Cause: cause, Detail: server + " " + fmt.Sprintf(what, args...), Fix: fix}
	}
	const checkURL = "check --registry-url; that of Apicurio ends in /apis/ccompat/v7"
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		status := fmt.Sprintf("%d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
		switch code := refusal.StatusCode; {
		case code == http.StatusUnauthorized || code == http.StatusForbidden:
			return obstacle(event.RegistryDenied, "check --registry-username and --registry-password-file, or --registry-token-file, "+
				"and that the login may read the subjects", "refuses the relay (%s)", status)
		case code == http.StatusTooManyRequests:
			return obstacle(event.RegistryRateLimited, "the relay tries again by itself; if this lasts, raise the limit or find the busy client",
				"limits the rate of requests (%s)", status)
		case code >= http.StatusInternalServerError:
			return obstacle(event.RegistryError, "see the registry's log", "answers %s", status)
		}
		return obstacle(event.RegistryError, checkURL, "answers %s", status)
	}
	found, _ := errors.AsType[*problem.Error](err)
	if found == nil {
		found = credentials.ExplainCertificate(err, server, "--registry-ca-file", "--registry-url")
	}
	if found != nil {
		return event.Obstacle{Cause: event.RegistryDenied, Detail: found.Cause, Fix: found.Fix}
	}
	if alert := credentials.CertificateAlert(err); alert != "" {
		return obstacle(event.RegistryDenied, "give a certificate that it trusts in --registry-cert-file", "refuses the relay (%s)", alert)
	}
	network, failed := errors.AsType[net.Error](err)
	if !failed {
		return obstacle(event.RegistryError, checkURL, "gives an answer that is not a schema registry's")
	}
	if network.Timeout() {
		return slow
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return obstacle(event.RegistryUnreachable, "start it, or correct --registry-url", "cannot be reached (%s)", brief(err.Error()))
}
