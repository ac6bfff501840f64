package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
)

const (
	// dialLimit bounds connecting and logging in to one node.
	dialLimit = 5 * time.Second
	// goodbyeLimit is how long a node gets to answer a close, which spares its log a warning.
	goodbyeLimit = 250 * time.Millisecond
)

// dialer opens connections, to one node after another. It belongs to one goroutine.
type dialer struct {
	Destination
	// clusterID, when set, is the only one that is accepted.
	clusterID string
	log       *slog.Logger
	// next counts the nodes tried, so that a connection that has ended is followed by one to another node.
	next int
}

// connection is logged in to one node.
type connection struct {
	*amqp.Connection
	socket   *socket
	endpoint Endpoint
	address  string
	// alarms says when the node stops and resumes reading. It is closed with the connection.
	alarms chan amqp.Blocking
}

// retriedLogin is why a connection could not be secured or logged in, in a process that has been let in before.
type retriedLogin struct{ cause, fix string }

func (e retriedLogin) Error() string { return e.cause }

// dial tries each node once. An error that is not a *problem.Error is worth another try.
func (d *dialer) dial(ctx context.Context) (*connection, error) {
	endpoint, err := d.Endpoint()
	if err != nil {
		return nil, d.refused(err)
	}
	if d.clusterID != "" && d.clusterID != endpoint.clusterID() {
		return nil, problem.New(problem.Setup, "the settings lead to %s, but the ledger records what was published to the cluster %s",
			endpoint.clusterID(), d.clusterID).WithFix("correct --rabbitmq-url; or, to publish there from now on, run `cdcrelay recover`")
	}
	var failures []string
	var refusal error
	for range endpoint.Hosts {
		address := endpoint.Hosts[d.next%len(endpoint.Hosts)]
		d.next++
		conn, err := d.connect(ctx, endpoint, address)
		switch {
		case err == nil:
			d.Admitted.Store(true)
			return conn, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case problem.KindOf(err) != 0:
			refusal = cmp.Or(refusal, err)
		}
		failures = append(failures, address+": "+err.Error())
	}
	if refusal != nil {
		return nil, d.refused(refusal)
	}
	return nil, fmt.Errorf("no RabbitMQ node answers (%s)", strings.Join(failures, "; "))
}

// refused decides what a failed login leads to. At start it is a problem that stops the relay. Once RabbitMQ has let this
// process in, it is retried, because a credential may be in the middle of a rotation.
func (d *dialer) refused(cause error) error {
	found := *problem.From(cause, "")
	if d.Admitted.Load() {
		return retriedLogin{found.Cause, found.Fix}
	}
	found.Login = true
	return &found
}

// connect logs in to one node, with what the files hold now.
func (d *dialer) connect(ctx context.Context, endpoint Endpoint, address string) (*connection, error) {
	config, err := d.clientConfig(endpoint)
	if err != nil {
		return nil, err
	}
	var secured *tls.Config
	if endpoint.TLS {
		host, _, _ := net.SplitHostPort(address)
		if secured, err = d.TLS.TLSConfig(host); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := &connection{endpoint: endpoint, address: address}
	err = conn.handshake(raw, secured, config)
	if !keep() {
		err = fmt.Errorf("no answer within %s", dialLimit)
	}
	if err != nil {
		_ = raw.Close()
		return nil, d.explain(err, conn)
	}
	conn.alarms = conn.NotifyBlocked(make(chan amqp.Blocking, 16))
	return conn, nil
}

func (c *connection) handshake(raw net.Conn, secured *tls.Config, config amqp.Config) (err error) {
	stream := raw
	if secured != nil {
		client := tls.Client(raw, secured)
		if err := client.Handshake(); err != nil {
			return err
		}
		stream = client
	}
	c.socket = newSocket(raw, stream)
	c.Connection, err = amqp.Open(c.socket, config)
	return err
}

func (d *dialer) clientConfig(endpoint Endpoint) (_ amqp.Config, err error) {
	var method amqp.Authentication
	switch password := endpoint.password; {
	case endpoint.User != "":
		if d.PasswordFile.IsSet() {
			password, err = d.PasswordFile.Secret()
		}
		method = &amqp.PlainAuth{Username: endpoint.User, Password: password}
	case d.TLS.Certificate.IsSet():
		method = &amqp.ExternalAuth{}
	default:
		method = &amqp.PlainAuth{Username: "guest", Password: "guest"} // As in every AMQP client.
	}
	properties := amqp.Table{"product": "cdcrelay", "connection_name": "cdcrelay"}
	return amqp.Config{
		SASL: []amqp.Authentication{explicitLogin{method, properties}}, Properties: properties,
		Vhost: endpoint.VirtualHost, Heartbeat: heartbeat, Locale: "en_US",
	}, err
}

// explicitLogin asks RabbitMQ to say when it refuses a login. Otherwise it just hangs up, which a broken link does too, and
// an outage could stop the relay. The library overwrites the capabilities that it is given, and then calls Response.
type explicitLogin struct {
	amqp.Authentication
	properties amqp.Table
}

func (l explicitLogin) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}

// explain returns a problem if a handshake has failed because of the settings, and otherwise a plain error.
func (d *dialer) explain(err error, conn *connection) error {
	node := "the RabbitMQ node at " + conn.address
	if found := credentials.ExplainCertificate(err, node, "--rabbitmq-ca-file", "--rabbitmq-url"); found != nil {
		return found
	}
	failure, _ := errors.AsType[*amqp.Error](err)
	failure = cmp.Or(failure, &amqp.Error{})
	// With TLS 1.3 the alert comes after the handshake, and the library keeps only its text.
	alerted := credentials.CertificateAlert(err) != "" || strings.HasPrefix(failure.Reason, "remote error: tls") && strings.Contains(failure.Reason, "certificate")
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case alerted:
		return problem.New(problem.Setup, "%s wants a client certificate, and has not got one that it trusts", node).
			WithFix("give a current one in --rabbitmq-cert-file and --rabbitmq-key-file, signed by a CA in the node's ssl_options.cacertfile")
	case notTLS:
		return problem.New(problem.Setup, "%s does not speak TLS on that port", node).WithFix("give its TLS port, usually 5671, or write amqp://")
	case failure == amqp.ErrSASL:
		return problem.New(problem.Setup, "%s does not offer this way to log in", node).
			WithFix("put a user in --rabbitmq-url; or, to log in by certificate, enable rabbitmq_auth_mechanism_ssl and add EXTERNAL to auth_mechanisms")
	case failure.Server && failure.Code == amqp.AccessRefused:
		return problem.New(problem.Setup, "RabbitMQ rejects the relay's login: a wrong user name or password").
			WithFix("correct --rabbitmq-url or --rabbitmq-password-file; the user guest works only on the node's own machine")
	// The same code stands for a limit on connections, which passes.
	case failure.Server && failure.Code == amqp.NotAllowed && !strings.Contains(failure.Reason, "limit"):
		return problem.New(problem.Setup, "the virtual host %q does not exist, or the relay's user may not enter it", conn.endpoint.VirtualHost).
			WithFix("correct the end of --rabbitmq-url, or run: %s", d.grantCommand(conn.endpoint))
	case failure.Server:
		return errors.New(failure.Reason)
	case failure.Code != 0:
		// The library takes a link that breaks in the handshake for a refused login.
		return errors.New("it hung up in the handshake; if the port is for TLS, write amqps://")
	}
	return err
}

// close says goodbye if the node still listens, and then cuts the connection.
func (c *connection) close() {
	defer time.AfterFunc(goodbyeLimit, c.cut).Stop()
	_ = c.Close() // The connection is cut either way.
	c.cut()
}

// cut ends the connection at once, and with it every call that waits for it.
func (c *connection) cut() { _ = c.socket.Close() }
