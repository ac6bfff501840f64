package inspect

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/registry"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

const (
	// checkLimit ends a check whose connection has gone silent. The server ends a slow statement sooner.
	checkLimit = 30 * time.Second
	// namedThings is the most slots, topics or causes that one check spells out.
	namedThings = display.ListedNames
)

// Severity says how a check came out.
type Severity = publish.Severity

// The severities, which the destination's own checks share.
const (
	Passed  = publish.Passed
	Skipped = publish.Skipped
	Warning = publish.Warning
	Failure = publish.Failure
)

// Finding is one result of a check. A check has one that passed, or one for each thing that is wrong.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	What     string   `json:"what"`
	Fix      string   `json:"fix,omitempty"`
}

// doctor holds what earlier checks have found for later ones. Each pointer is nil if its thing is missing or unusable.
type doctor struct {
	cfg      config.Config
	log      *slog.Logger
	findings []Finding
	// check is the name of the one that is running.
	check string

	refusesAlterSystem bool

	db     *pgx.Conn
	ledger *store.Store
	server *replication.Conn
	// Outbox is filled in step by step: Slot and Head, and then the Tables once they fit the settings. found are the tables
	// that exist, whether or not they fit.
	preflight.Outbox
	found []*replication.Table
	// outdated is set if one of those was dropped during the checks, which then say untrue things and are made again.
	outdated bool
	// needs is what recent and parked events ask of each topic.
	needs map[string]publish.TopicNeed
	// published are the topics in the ledger's latest entries.
	published []string
	// schemas is set once the schema registry has answered, and subjects are those of the sampled rows.
	schemas  *registry.Reader
	subjects map[string]bool
}

// Doctor checks Postgres and the destination, each whether or not the other answers. It changes nothing, and works before `init`.
func Doctor(ctx context.Context, cfg config.Config, log *slog.Logger) []Finding {
	dialled := make(chan dialResult, 1)
	go func() { dialled <- dialDestination(ctx, cfg, log, "") }()
	var d *doctor
	const attempts = 3
	for range attempts {
		d = &doctor{cfg: cfg, log: log, needs: map[string]publish.TopicNeed{}}
		if cfg.Registry != nil {
			d.run(ctx, "registry", d.checkRegistry)
		}
		d.checkPostgres(ctx)
		if !d.outdated {
			break
		}
	}
	if cfg.Registry != nil {
		d.run(ctx, "subjects", d.checkSubjects)
	}
	d.checkDestination(ctx, <-dialled)
	return d.findings
}

func (d *doctor) checkPostgres(ctx context.Context) {
	if !d.run(ctx, "postgres", d.connect) {
		d.note(Skipped, "nothing else in Postgres was checked", "")
		return
	}
	defer database.Close(d.db)
	// Once the connection has died the other checks are skipped, because one failure is enough to report that.
	run := func(name string, check func(context.Context) (string, error)) bool {
		return !d.db.IsClosed() && d.run(ctx, name, check)
	}
	run("wal-level", d.checkWALLevel)
	if !run("ledger", d.checkLedger) {
		d.note(Skipped, "the table, the publication and the slot were not checked", "")
		return
	}
	if run("replication", d.checkReplication) {
		defer d.server.Close()
	}
	run("connections", d.checkConnections)
	run("free-slots", d.checkFreeSlots)
	run("table", d.checkTable)
	mayRead := run("rights", d.checkRights)
	run("publication", d.checkPublication)
	run("slot", d.checkSlot)
	run("synchronous", d.checkNotSynchronous)
	run("failover", d.checkFailover)
	run("wal-limit", d.checkWALLimit)
	run("other-slots", d.checkOtherSlots)
	if d.tableFits() && mayRead {
		run("ids", d.checkIDs)
		run("recovery", d.checkRecovery)
		run("retention", d.checkRetention)
		run("archive", d.checkArchive)
		run("recent-events", d.checkRecentEvents)
	}
	if d.Head != nil {
		run("settings", d.checkSettings)
		run("delivery", d.checkDelivery)
		run("dead-letters", d.checkDeadLetters)
	}
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	existing, err := d.ledger.Existing(ctx, replication.OIDs(d.found))
	d.outdated = err == nil && len(existing) < len(d.found)
}

// run makes one check, and reports whether it found no failure. A check notes what is wrong, and returns the text to show
// if nothing is.
func (d *doctor) run(ctx context.Context, name string, check func(context.Context) (passed string, err error)) bool {
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	d.check = name
	before := len(d.findings)
	passed, err := check(ctx)
	// A check that failed within a transaction must not fail the next query.
	if d.db != nil && !d.db.IsClosed() && d.db.PgConn().TxStatus() != 'I' {
		_, _ = d.db.Exec(ctx, "ROLLBACK") // If the connection has died, the next check says so.
	}
	if err != nil {
		if !d.noteLock(ctx, err) {
			d.fail(database.Explain(err))
		}
		return false
	}
	if len(d.findings) == before {
		d.note(Passed, passed, "")
	}
	return !slices.ContainsFunc(d.findings[before:], func(f Finding) bool { return f.Severity == Failure })
}

func (d *doctor) note(severity Severity, what, fix string) {
	if d.refusesAlterSystem && strings.Contains(fix, "ALTER SYSTEM") {
		fix = "this server has allow_alter_system off, so make the following change in the configuration of whatever manages it: " + fix
	}
	d.findings = append(d.findings, Finding{Check: d.check, Severity: severity, What: what, Fix: fix})
}

func (d *doctor) fail(err error) {
	found := cmp.Or(database.NoFreeConnection(err), problem.From(err, ""))
	d.note(Failure, found.Cause, cmp.Or(found.Fix, "run doctor again; if this stays, see the server's log"))
}

func (d *doctor) connect(ctx context.Context) (string, error) {
	conn, err := connectToRead(ctx, d.cfg)
	if err != nil {
		return "", err
	}
	d.db, d.ledger = conn, store.New(conn, d.cfg.Slot)
	allowed, err := replication.Setting(ctx, conn, "allow_alter_system")
	if err != nil {
		database.Close(conn)
		return "", err
	}
	d.refusesAlterSystem = allowed == "off"
	version, _, _ := strings.Cut(conn.PgConn().ParameterStatus("server_version"), " ")
	return fmt.Sprintf("connected to PostgreSQL %s as %s", version, conn.Config().User), nil
}

const readOnlySQL = "SET default_transaction_read_only = on; SET statement_timeout = '15s'; SET lock_timeout = '3s'"

// readOutbox runs a check's work on the outbox's rows, in a session like that of connectToRead which also gives way to migrations.
func (d *doctor) readOutbox(ctx context.Context, work database.ReadWork) error {
	return database.ReadOutbox(ctx, d.cfg, d.ledger, func(ctx context.Context, reader *store.Store) error {
		if _, err := reader.Conn().Exec(ctx, readOnlySQL); err != nil {
			return err
		}
		return work(ctx, reader)
	})
}

// connectToRead opens a read-only session with short timeouts, so that the server itself keeps it from changing or blocking anything.
func connectToRead(ctx context.Context, cfg config.Config) (*pgx.Conn, error) {
	conn, err := database.Connect(ctx, cfg)
	if full := database.NoFreeConnection(err); full != nil {
		return nil, full
	}
	if err != nil && problem.KindOf(err) == 0 {
		err = problem.From(err, "check that Postgres is up, and that --database-url leads to the primary")
	}
	if err != nil {
		return nil, err
	}
	limits := readOnlySQL
	// A caller with little time must still have some left to find out who holds a lock.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < checkLimit/5 {
		limits += fmt.Sprintf("; SET lock_timeout = %d", max(1, time.Until(deadline).Milliseconds()/2))
	}
	if _, err := conn.Exec(ctx, limits); err != nil {
		database.Close(conn)
		return nil, err
	}
	return conn, nil
}

// tableFits reports whether the table exists, can be streamed, and has the columns that the settings name.
func (d *doctor) tableFits() bool { return len(d.Tables) > 0 }

// listed joins the first few names, and says how many more there are.
func listed(names []string) string { return display.List(names) }

// needTopic records that a topic must exist. It keeps what is already known of the topic's events.
func (d *doctor) needTopic(topic string) {
	if _, asked := d.needs[topic]; !asked {
		d.needs[topic] = publish.TopicNeed{}
	}
}
