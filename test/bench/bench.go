package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/stack"
)

// patience is how long a contender may go without delivering anything.
const patience = time.Minute

const steadyWarmUp = 30 * time.Second

// bench holds the servers that all contenders share.
type bench struct {
	options
	postgres  *stack.Postgres
	kafka     *stack.Kafka
	registry  *stack.Registry // nil until a contender needs it
	caFile    string          // of both servers' certificate
	admin     *kadm.Client
	workers   map[string]*stack.Connect // by contender; paused unless it runs
	databases int                       // made so far
}

// start starts the servers, and describes them and the machine.
func (b *bench) start(ctx context.Context) (machine string, err error) {
	b.workers = map[string]*stack.Connect{}
	version, err := exec.CommandContext(ctx, b.relay, "version").Output()
	if err != nil {
		return "", fmt.Errorf("running %s (make build makes it): %w", b.relay, err)
	}
	log.Print("starting Postgres and Kafka")
	identity, err := b.makeCertificates()
	if err != nil {
		return "", err
	}
	// Background work that fell into one run and not another would only add noise.
	b.postgres, err = stack.StartPostgres(stack.PostgresOptions{Settings: stack.Settings{
		"shared_preload_libraries": "pg_stat_statements", "shared_buffers": "1GB",
		"autovacuum": "off", "checkpoint_timeout": "1d", "max_wal_size": "100GB",
	}})
	if err != nil {
		return "", err
	}
	if err := offerTLS(b.postgres, identity); err != nil {
		return "", err
	}
	b.kafka, err = stack.StartKafka(stack.KafkaOptions{
		FullSpeed: true, Links: 1, Listeners: map[string]string{tlsListener: "SSL"}, Unproxied: true,
		Properties: stack.Settings{
			"log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0",
			"ssl.keystore.type": "PEM", "ssl.keystore.key": identity.KeyPEM, "ssl.keystore.certificate.chain": identity.CertPEM,
		},
	})
	if err != nil {
		return "", err
	}
	if b.admin, err = kadm.NewOptClient(kgo.SeedBrokers(b.kafka.Addr()), kgo.MetadataMinAge(10*time.Millisecond)); err != nil {
		return "", err
	}
	return b.describe(strings.TrimSpace(string(version)))
}

func (b *bench) describe(relayVersion string) (string, error) {
	cpuInfo, cpuErr := os.ReadFile("/proc/cpuinfo")
	memInfo, memErr := os.ReadFile("/proc/meminfo")
	java, javaErr := exec.Command("java", "--version").Output()
	classpath, kafkaErr := stack.KafkaClasspath("")
	var kibibytes float64
	_, scanErr := fmt.Sscanf(string(memInfo), "MemTotal: %f", &kibibytes)
	return fmt.Sprintf("%d cores (%s) and %.0f GiB, shared by all processes. %s; Postgres %d; Kafka %s; Debezium %s; %s.",
		runtime.NumCPU(), between(string(cpuInfo), "model name\t: ", "\n"), kibibytes/(1<<20), between(relayVersion, "", "\n"),
		b.postgres.Major, between(classpath, "cdcrelay/kafka-", "-"), stack.DebeziumVersion, between(string(java), "", "\n"),
	), errors.Join(cpuErr, memErr, javaErr, kafkaErr, scanErr)
}

func between(text, before, after string) string {
	_, text, _ = strings.Cut(text, before)
	text, _, _ = strings.Cut(text, after)
	return text
}

// warm lets the JIT compilers of the broker and of each Connect worker finish, under a backlog and at a steady rate.
func (b *bench) warm(ctx context.Context) error {
	if b.warmUp == 0 {
		return nil
	}
	rehearsal := *b
	rehearsal.rounds, rehearsal.attach = 1, ""
	defer func() { b.databases = rehearsal.databases }()
	entrants := slices.DeleteFunc(slices.Clone(b.contenders), func(c *contender) bool { return c.kind != relay && c.kind != debezium })
	w := &workload{name: "warm-up"}
	shape := backlog{events: b.warmUp, perTransaction: 1}
	if _, err := rehearsal.drain(ctx, w, entrants, shape); err != nil {
		return err
	}
	// The rivals that the targets name get more.
	if slices.Contains(entrants, debeziumThroughput) {
		shape.perTransaction = bulkRows
		if _, err := rehearsal.drain(ctx, w, []*contender{debeziumThroughput}, shape); err != nil {
			return err
		}
	}
	// TLS, the converters and the codec are code that the JVMs have not run yet.
	for _, path := range []*workload{overTLS, formats} {
		if slices.Contains(b.workloads, path) {
			if _, err := rehearsal.drain(ctx, w, path.entrants(b.contenders), shape); err != nil {
				return err
			}
		}
	}
	if !slices.Contains(b.workloads, steady) {
		return nil
	}
	// Small requests and transactions take other paths through the broker than a drain does.
	rehearsal.steadyFor = steadyWarmUp
	entrants = slices.DeleteFunc(entrants, func(c *contender) bool { return c.kind != relay && c != debeziumLatency })
	_, err := runSteady(ctx, &rehearsal, w, entrants)
	return err
}

// interleave measures every entrant once in each round. Who goes first rotates, unless order matters.
func (b *bench) interleave(w *workload, entrants []*contender, measure func(c *contender, round int) (figures, error)) (standings, error) {
	runs := standings{}
	for round := range b.rounds {
		for i := range entrants {
			if !slices.Contains(entrants, replayer) {
				i = (i + round) % len(entrants)
			}
			c := entrants[i]
			result, err := measure(c, round)
			if err != nil {
				return nil, fmt.Errorf("%s, round %d: %w", c.name, round+1, err)
			}
			runs.record(w, c, result)
		}
	}
	return runs, nil
}

func (b *bench) close() {
	for _, worker := range b.workers {
		worker.Close()
	}
	if b.caFile != "" {
		_ = os.Remove(b.caFile)
	}
	if b.admin != nil {
		b.admin.Close()
	}
	if b.registry != nil {
		b.registry.Close()
	}
	if b.kafka != nil {
		b.kafka.Close()
	}
	if b.postgres != nil {
		b.postgres.Close()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
