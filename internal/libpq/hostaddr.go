package libpq

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// parseWithAddresses applies hostaddr, a list with an IP address or an empty place for each host. The connection goes
// to the address, while the host's name is still what the certificate and the password file are matched against.
func parseWithAddresses(connString string, hostaddr parameter) (*pgx.ConnConfig, error) {
	addresses := strings.Split(hostaddr.value, ",")
	hosts, err := listHosts(override(connString, "port", "5432"))
	if err != nil {
		return nil, err
	}
	// Where no host is given, pgx has filled in a socket's directory, or else localhost.
	if len(hosts) == 1 && (isSocket(hosts[0]) || hosts[0].Host == "localhost") {
		hosts = slices.Repeat(hosts, len(addresses))
	}
	if len(hosts) != len(addresses) {
		return nil, hostaddr.refuse("does not have one address for each host", "give as many as there are hosts, with commas between them")
	}
	names := make([]string, len(hosts))
	for i, address := range addresses {
		if names[i] = hosts[i].Host; address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return nil, hostaddr.refuse("is not a list of IP addresses", "give addresses such as 10.0.0.5, and put names in host")
		}
		if isSocket(hosts[i]) {
			names[i] = address
		}
	}

	connString = override(connString, "host", strings.Join(names, ","))
	if hosts, err = listHosts(connString); err != nil {
		return nil, err
	}
	targets := map[string][]string{}
	for i, host := range hosts {
		if addresses[i] != "" {
			targets[host.Host] = append(targets[host.Host], net.JoinHostPort(addresses[i], strconv.Itoa(int(host.Port))))
		}
	}
	settings, err := pgx.ParseConfig(connString)
	if err != nil {
		return nil, err
	}
	resolve := settings.LookupFunc
	settings.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if fixed, ok := targets[host]; ok {
			return fixed, nil
		}
		return resolve(ctx, host)
	}
	return settings, nil
}

// listHosts returns each host with its port. Without TLS, pgx makes exactly one attempt for each.
func listHosts(connString string) ([]*pgconn.FallbackConfig, error) {
	config, err := pgconn.ParseConfig(override(connString, "sslmode", "disable"))
	if err != nil {
		return nil, err
	}
	return attempts(config), nil
}
