package stack

import (
	"cmp"
	"fmt"
	"strconv"
)

// firstWithFailoverSlots is the first Postgres that copies logical slots to a standby.
const firstWithFailoverSlots = 17

// StandbyOptions describe a streaming standby.
type StandbyOptions struct {
	// Name is the application name and the physical slot; "standby" by default.
	Name string
	// Synchronous makes commits on the primary wait for the standby. From Postgres 17, failover
	// slots wait for it too (synchronized_standby_slots).
	Synchronous bool
	// Port is a free one by default. That of a closed server lets the standby take its place in a URL.
	Port int
	// Settings override those copied from the primary.
	Settings Settings
}

// StartStandby clones p and waits until the clone streams from it. From Postgres 17 the standby
// also keeps copies of failover slots: see AwaitSyncedSlot.
func (p *Postgres) StartStandby(options StandbyOptions) (*Postgres, error) {
	standby, err := newPostgres(p.bin)
	if err != nil {
		return nil, err
	}
	standby.Port = cmp.Or(options.Port, standby.Port)
	if err := standby.follow(p, options); err != nil {
		standby.Close()
		return nil, err
	}
	return standby, nil
}

func (p *Postgres) follow(primary *Postgres, options StandbyOptions) error {
	name := cmp.Or(options.Name, "standby")
	onStandby := Settings{"hot_standby_feedback": "on", "synchronous_standby_names": ""}
	onPrimary := Settings{"synchronous_standby_names": strconv.Quote(name)}
	if p.Major >= firstWithFailoverSlots {
		onStandby["sync_replication_slots"] = "on"
		onStandby["synchronized_standby_slots"] = ""
		onPrimary["synchronized_standby_slots"] = name
	}
	source := fmt.Sprintf("host=127.0.0.1 port=%d user=postgres dbname=postgres application_name=%s", primary.Port, name)
	clone := p.Command("pg_basebackup", "--pgdata", p.DataDir(), "--dbname", source, "--slot", name,
		"--create-slot", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err := p.create(clone, onStandby, options.Settings); err != nil {
		return err
	}
	syncState := "async"
	if options.Synchronous {
		syncState = "sync"
		if err := primary.Configure(onPrimary); err != nil {
			return err
		}
		if err := primary.Reload(); err != nil {
			return err
		}
	}
	return primary.AwaitTrue(fmt.Sprintf(`SELECT count(*) > 0 FROM pg_stat_replication
		WHERE application_name = '%s' AND state = 'streaming' AND sync_state = '%s'`, name, syncState))
}

// AwaitSyncedSlot waits until a standby holds a copy of a failover slot that would survive promotion.
// The slot on the primary has to move for that, so something must be reading it.
func (p *Postgres) AwaitSyncedSlot(slot string) error {
	return p.AwaitTrue(fmt.Sprintf(`SELECT count(*) > 0 FROM pg_replication_slots
		WHERE slot_name = '%s' AND synced AND NOT temporary AND invalidation_reason IS NULL`, slot))
}

// Promote turns a standby into a primary, and waits until it takes writes.
func (p *Postgres) Promote() error {
	if err := p.Exec("postgres", "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return p.AwaitTrue("SELECT NOT pg_is_in_recovery()")
}

// Backup takes a base backup of p, as a server that has not been started.
func (p *Postgres) Backup() (*Postgres, error) {
	backup, err := newPostgres(p.bin)
	if err != nil {
		return nil, err
	}
	if err := runTool(backup.Command("pg_basebackup", "--pgdata", backup.DataDir(), "--dbname", p.URL("postgres"), "--checkpoint=fast", "--no-sync")); err != nil {
		backup.Close()
		return nil, err
	}
	return backup, nil
}
