package rabbitmq

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"cdcrelay/internal/problem"
)

// maxName is the length of AMQP's short strings, such as the names of exchanges and headers, in bytes.
const maxName = 255

var (
	hostName = regexp.MustCompile(`^[\w.-]+$`)
	// loginPerHost matches what comes before the last @ of user:password@host-1,user:password@host-2.
	loginPerHost = regexp.MustCompile(`@[^@]*,`)
)

// Endpoint is what an AMQP URL says.
type Endpoint struct {
	TLS bool
	// Hosts are host:port addresses of one cluster's nodes.
	Hosts       []string
	VirtualHost string
	// User is empty if the URL has no login.
	User, password string
}

// ParseURL reads amqp[s]://user:password@host:port,host:port/vhost. The library's own parser takes only one host, and
// repeats the URL in its errors. No error from here holds any part of the URL.
func ParseURL(text string) (Endpoint, error) {
	refuse := func(cause, fix string) (Endpoint, error) {
		return Endpoint{}, problem.New(problem.Usage, "the RabbitMQ URL %s", cause).
			WithFix("%s", cmp.Or(fix, "write it as amqps://user:password@host-1:5671,host-2:5671/vhost"))
	}
	const encodeFix = "percent-encode any of @ / ? # % in the login and the virtual host, or use --rabbitmq-password-file"
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	e, defaultPort := Endpoint{TLS: strings.EqualFold(scheme, "amqps")}, "5672"
	if e.TLS {
		defaultPort = "5671"
	} else if !strings.EqualFold(scheme, "amqp") {
		return refuse("does not start with amqp:// or amqps://", "")
	}
	authority, path, _ := strings.Cut(rest, "/")
	switch {
	case strings.Contains(path, "://"):
		return refuse("is several URLs", "give one, with its hosts separated by commas: amqps://user:password@host-1,host-2/vhost")
	// Otherwise part of a password with a slash would be taken for a host, and shown.
	case strings.ContainsAny(path, "@/") || strings.Contains(rest, "#") || strings.Contains(authority, "?") && strings.Contains(authority, "@"):
		return refuse("has a reserved character out of place", encodeFix)
	case strings.Contains(rest, "?"):
		return refuse("has parameters after a ?, which the relay does not read", "remove them; certificates go in --rabbitmq-ca-file and --rabbitmq-cert-file")
	}
	login, hosts := "", authority
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		login, hosts = authority[:at], authority[at+1:]
	}
	if loginPerHost.MatchString(login) {
		return refuse("seems to have a login for each host", "give one before the first host, and write any @ in the password as %40")
	}
	user, password, _ := strings.Cut(login, ":")
	for field, escaped := range map[*string]string{&e.User: user, &e.password: password, &e.VirtualHost: path} {
		var err error
		if *field, err = url.PathUnescape(escaped); err != nil {
			return refuse("has a % without two hexadecimal digits", encodeFix)
		}
	}
	if e.VirtualHost = cmp.Or(e.VirtualHost, "/"); len(e.VirtualHost) > maxName {
		return refuse("names a virtual host of more than 255 bytes", "")
	}
	for i, entry := range strings.Split(hosts, ",") {
		address, ok := parseHost(strings.TrimSpace(entry), defaultPort)
		if !ok {
			return refuse("has no usable host or port as its host number "+strconv.Itoa(i+1), "")
		}
		e.Hosts = append(e.Hosts, address)
	}
	return e, nil
}

func parseHost(entry, defaultPort string) (address string, ok bool) {
	host, port, err := net.SplitHostPort(entry)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(entry, "["), "]"), defaultPort
	}
	ip, ipErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(host, port), (ipErr == nil && ip.Zone() == "" || hostName.MatchString(host)) && portErr == nil && number > 0
}

// Endpoint reads the URL as it is now, and checks that the other settings fit it.
func (d Destination) Endpoint() (e Endpoint, err error) {
	text := d.URL
	if d.URLFile.IsSet() {
		if text, err = d.URLFile.Secret(); err != nil {
			return e, err
		}
	}
	if e, err = ParseURL(text); err != nil {
		return e, err
	}
	// A setting that would be ignored is refused, because its user believes that it protects something.
	for _, rule := range []struct {
		broken     bool
		cause, fix string
	}{
		{!e.TLS && d.TLS.IsSet(), "a RabbitMQ certificate is set, but the URL starts with amqp://", "write amqps://, or remove the certificate"},
		{d.TLS.Key.IsSet() && !d.TLS.Certificate.IsSet(), "--rabbitmq-key-file is set without its certificate", "set --rabbitmq-cert-file"},
		{d.PasswordFile.IsSet() && e.User == "", "--rabbitmq-password-file is set, but the URL names no user", "write it as amqps://user@host"},
		{d.PasswordFile.IsSet() && e.password != "", "both the RabbitMQ URL and --rabbitmq-password-file have a password", "remove one of the two"},
	} {
		if rule.broken {
			return Endpoint{}, problem.New(problem.Usage, "%s", rule.cause).WithFix("%s", rule.fix)
		}
	}
	return e, nil
}

// clusterID stands in for an id, which RabbitMQ does not tell. Its cluster_name will not do: unless somebody has set it, it
// comes from a host's name, and so can change with a failover or a new container.
func (e Endpoint) clusterID() string { return "rabbitmq:" + e.VirtualHost }
