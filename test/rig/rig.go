//go:build servers

package rig

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"

	"cdcrelay/test/stack"
)

// Options say how a Rig differs from the usual one, which uses the shared servers directly.
type Options struct {
	// Postgres is a cluster of the test's own. A test needs one to stop or configure the server, to
	// measure WAL, or to keep a transaction open for long, which blocks every new slot in the cluster.
	Postgres *stack.Postgres
	// Kafka is a cluster of the test's own.
	Kafka *stack.Kafka
	// KafkaLink and PostgresLink put a proxy, which the test can break, in the relay's way.
	KafkaLink, PostgresLink bool
	// Database holds options of CREATE DATABASE, such as "ENCODING 'LATIN1'".
	Database string
	// PlainBinary runs the relay without the race detector, to measure memory or speed.
	PlainBinary bool
	// ShortTimeouts runs a relay in which the timeouts that go through timescale.Of are a third as long,
	// for a test that waits one out. See Rig.Timeout.
	ShortTimeouts bool
}

// Rig is one test's database and topics. Its methods end the test when they fail, so call them
// from the test's goroutine; other goroutines can write through DB.
type Rig struct {
	T testing.TB
	// Name is unique in the test run. It names the database and begins the name of every topic.
	Name string
	// Slot is the relay's default name for its slot and publication.
	Slot string
	// Env is given to every command. It starts with CDCRELAY_DATABASE_URL, CDCRELAY_BROKERS and
	// CDCRELAY_TOPIC; a test may change it.
	Env map[string]string
	// KeysMayMove lets Complete accept a key in several partitions, for a topic that the test grows.
	KeysMayMove bool
	// KeepSessions leaves the idle connections of DB open when a command starts.
	KeepSessions bool

	Postgres *stack.Postgres
	Kafka    *stack.Kafka
	// DB and Admin are the test's own ways in, which no link's fault touches.
	DB    *pgxpool.Pool
	Admin *kadm.Client
	// KafkaLink and PostgresLink are nil unless Options ask for them.
	KafkaLink, PostgresLink *stack.Proxy

	// Binary returns the path of the cdcrelay that the rig runs. A test may put another in its place.
	Binary func() (string, error)

	mayRepeat     bool // set by AllowDuplicates
	shortTimeouts bool
}

var rigCount atomic.Int64

// New makes an empty database and a topic prefix. It does not run init.
func New(t testing.TB, options Options) *Rig {
	t.Helper()
	name := fmt.Sprintf("t%04d", rigCount.Add(1))
	r := &Rig{
		T: t, Name: name, Slot: "cdcrelay_" + name,
		Kafka:  cmp.Or(options.Kafka, shared.kafka),
		Binary: shared.binaries[binaryKind{options.PlainBinary, options.ShortTimeouts}], shortTimeouts: options.ShortTimeouts,
	}
	postgres := cmp.Or(options.Postgres, shared.postgres)
	Must(t, postgres.CreateDatabase(name, options.Database))
	if postgres == shared.postgres {
		t.Cleanup(r.dropSharedDatabase)
	}
	r.UsePostgres(postgres)
	r.Admin = kadm.NewClient(r.KafkaClient())
	t.Cleanup(r.Admin.Close)

	databaseAddr, brokers := postgres.Addr(), r.Kafka.Addr()
	if options.PostgresLink {
		link, err := stack.StartProxy(databaseAddr)
		Must(t, err)
		t.Cleanup(link.Close)
		r.PostgresLink, databaseAddr = link, link.Addr()
	}
	if options.KafkaLink {
		link, release, err := r.Kafka.LeaseLink(t.Context())
		Must(t, err)
		t.Cleanup(release)
		r.KafkaLink, brokers = link, link.Addr()
	}
	r.Env = map[string]string{
		"CDCRELAY_DATABASE_URL": stack.PostgresURL(name, databaseAddr),
		"CDCRELAY_BROKERS":      brokers,
		"CDCRELAY_TOPIC":        r.Topic("{aggregatetype}"),
	}
	return r
}

// Timeout converts a time that is given for the real timeouts to the scale of the rig's relay.
func (r *Rig) Timeout(full time.Duration) time.Duration {
	if r.shortTimeouts {
		return full / shortTimeoutDivisor
	}
	return full
}

// UsePostgres points DB and the helpers at another cluster that has the database, such as a
// promoted standby. It leaves Env alone.
func (r *Rig) UsePostgres(postgres *stack.Postgres) {
	r.T.Helper()
	config, err := pgxpool.ParseConfig(postgres.URL(r.Name) + "&pool_max_conns=10&application_name=test&client_encoding=UTF8")
	Must(r.T, err)
	// Tests restart the server, and must not be handed a connection from before.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	Must(r.T, err)
	// Close waits for every connection, and a failed test may have left a transaction open.
	r.T.Cleanup(func() { go pool.Close() })
	r.Postgres, r.DB = postgres, pool
}

// dropSharedDatabase also drops the database's slots, which would hold WAL for the rest of the run.
func (r *Rig) dropSharedDatabase() {
	Eventually(r.T, "the test's database can be dropped", func() bool {
		// FORCE alone refuses while a slot is active.
		return shared.postgres.Exec("postgres", "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '"+r.Name+"'") == nil &&
			shared.postgres.Exec("postgres", "DROP DATABASE IF EXISTS "+r.Name+" WITH (FORCE)") == nil
	})
}

// LastLines returns the last n lines of text.
func LastLines(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
