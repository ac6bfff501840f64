package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	usualPartitions = 12
	topicPrefix     = "outbox.event."
	publication     = "bench"
	// harnessName marks the sessions whose cost is no contender's.
	harnessName = "bench"
)

//go:embed outbox.sql
var outboxSQL string

var outboxTemplate = template.Must(template.New("outbox.sql").Parse(outboxSQL))

// backlog is the shape of an outbox's contents. Zero means the usual. The exported fields are those that outbox.sql reads.
type backlog struct {
	events, perTransaction int
	topics, partitions     int
	PayloadBytes           int
	// Tables is the number of tenants, who have an outbox each.
	Tables int
	// OtherCommits follow each transaction of events, and write another table.
	OtherCommits int
	// Headers gives each row four. Deleting removes each row in the transaction that inserts it.
	Headers, Deleting bool
}

// outbox is a database with cdcrelay's default table, and the topics that its rows go to.
type outbox struct {
	*bench
	backlog
	database   string
	pool       *pgxpool.Pool
	topicNames []string
	// brokers and postgresAddr are as contenders reach them.
	brokers, postgresAddr string
	// numberIn is that of the contender that drains the outbox now.
	numberIn numberReader
	// The WAL after the last row, and after its commit.
	lastRowLSN, endLSN string
}

func (b *bench) newOutbox(ctx context.Context, shape backlog) (o *outbox, err error) {
	b.databases++
	shape.topics, shape.partitions = cmp.Or(shape.topics, 1), cmp.Or(shape.partitions, usualPartitions)
	shape.PayloadBytes = cmp.Or(shape.PayloadBytes, payloadSize)
	o = &outbox{bench: b, backlog: shape, database: "shop" + strconv.Itoa(b.databases), brokers: b.kafka.Addr(), postgresAddr: b.postgres.Addr()}
	if err := b.postgres.CreateDatabase(o.database, ""); err != nil {
		return nil, err
	}
	o.pool, err = pgxpool.New(ctx, o.url()+"&application_name="+harnessName+"&pg_stat_statements.track=none&pool_max_conns=8")
	if err != nil {
		return nil, err
	}
	if err := o.initRelay(ctx, o.database, "--table", "outbox", "--create-table"); err != nil {
		return nil, err
	}
	var script strings.Builder
	if err := outboxTemplate.Execute(&script, shape); err != nil {
		return nil, err
	}
	if _, err := o.pool.Exec(ctx, script.String()); err != nil {
		return nil, err
	}
	return o, o.createTopics(ctx)
}

func (o *outbox) url() string { return o.postgres.URL(o.database) }

func (o *outbox) createTopics(ctx context.Context) error {
	for i := range o.topics {
		o.topicNames = append(o.topicNames, fmt.Sprintf("%s%s_%d", topicPrefix, o.database, i))
	}
	created, err := o.admin.CreateTopics(ctx, int32(o.partitions), 1, nil, o.topicNames...)
	if err := errors.Join(err, created.Error()); err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * patience); ; {
		_, err := o.endOffsets(ctx)
		if err == nil || time.Now().After(deadline) || sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

// endOffsets is how far a read_committed consumer could read in each partition.
func (o *outbox) endOffsets(ctx context.Context) (offsets, error) {
	listed, err := o.admin.ListCommittedOffsets(ctx, o.topicNames...)
	if err := errors.Join(err, listed.Error()); err != nil {
		return nil, err
	}
	ends := offsets{}
	listed.Each(func(end kadm.ListedOffset) { ends[partition{end.Topic, end.Partition}] = end.Offset })
	if want := len(o.topicNames) * o.partitions; len(ends) != want {
		return nil, fmt.Errorf("Kafka lists %d of %d partitions", len(ends), want)
	}
	return ends, nil
}

// load writes the backlog. Every slot that is to see it must exist already.
func (o *outbox) load(ctx context.Context) error {
	log.Printf("loading %d events, %d per transaction", o.events, o.perTransaction)
	last := max(0, o.events-o.perTransaction)
	if _, err := o.pool.Exec(ctx, fmt.Sprintf("CALL load_events(%d, %d, %d)", last, o.perTransaction, o.topics)); err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text FROM add_events($1, $2, $3)",
			last, o.events, o.topics).Scan(&o.lastRowLSN)
	})
	if err != nil {
		return err
	}
	syscall.Sync() // or the kernel writes the load out during somebody's run
	return o.pool.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&o.endLSN)
}

// write commits one event, and returns the time just before its commit.
func (o *outbox) write(ctx context.Context, number int) (at time.Time, err error) {
	err = o.pool.QueryRow(ctx, "SELECT clock_timestamp() FROM add_events($1::int, $1::int + 1, 1)", number).Scan(&at)
	return at, err
}

// remove drops the database with its slots, and the topics.
func (o *outbox) remove(ctx context.Context) error {
	o.pool.Close()
	// A walsender outlives its client for a moment, and an active slot blocks the drop.
	released := o.postgres.AwaitTrue("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active AND database = '" + o.database + "')")
	dropped := o.postgres.Exec("postgres", "DROP DATABASE "+o.database+" WITH (FORCE)")
	_, deleted := o.admin.DeleteTopics(ctx, o.topicNames...)
	return errors.Join(released, dropped, deleted)
}
