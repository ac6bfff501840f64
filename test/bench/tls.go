package main

import (
	"errors"
	"net/url"
	"os"
	"strings"

	"cdcrelay/test/stack"
)

const tlsListener = "TLS"

var (
	overTLS = &workload{
		name: "tls", title: "Drain with TLS to Postgres and to Kafka", field: []*contender{relayTLS, debeziumTLS}, run: draining(oneRowEach),
	}

	relayTLS = newRelayWith("cdcrelay-tls", "cdcrelay", func(o *outbox) []string {
		verified := "sslmode=verify-full&sslrootcert=" + url.QueryEscape(o.caFile)
		return []string{
			"--database-url", strings.Replace(o.url(), "sslmode=disable", verified, 1),
			"--brokers", o.kafka.BehindListener(tlsListener), "--kafka-tls", "--kafka-ca-file", o.caFile,
		}
	})
	debeziumTLS = newDebeziumWith("debezium-tls", debeziumThroughput.title, func(o *outbox) stack.Settings {
		return stack.Settings{
			"database.sslmode": "verify-full", "database.sslrootcert": o.caFile,
			"producer.override.bootstrap.servers": o.kafka.BehindListener(tlsListener), "producer.override.security.protocol": "SSL",
			"producer.override.ssl.truststore.type": "PEM", "producer.override.ssl.truststore.location": o.caFile,
		}
	})
)

// makeCertificates returns an identity for the servers, and writes the certificate of its authority to b.caFile.
func (b *bench) makeCertificates() (*stack.Identity, error) {
	authority, err := stack.NewAuthority("bench")
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "cdcrelay-bench-*.pem")
	if err != nil {
		return nil, err
	}
	b.caFile = file.Name()
	_, err = file.WriteString(authority.CertPEM)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return authority.Issue("127.0.0.1")
}

// offerTLS lets clients ask for TLS. Those that are not meant to must set sslmode=disable.
func offerTLS(postgres *stack.Postgres, identity *stack.Identity) error {
	return errors.Join(
		postgres.WriteFile("server.crt", []byte(identity.CertPEM)), postgres.WriteFile("server.key", []byte(identity.KeyPEM)),
		postgres.Configure(stack.Settings{"ssl": "on"}), postgres.Reload())
}
