//go:build servers

package rig

import (
	"testing"

	"cdcrelay/test/stack"
)

// NewWithStandby makes a rig on a primary with a synchronous standby, and runs init.
// The URL lists the standby first, so that the relay has to pass it over.
func NewWithStandby(t *testing.T, options stack.PostgresOptions) (*Rig, *stack.Postgres) {
	t.Helper()
	r := New(t, Options{Postgres: StartPostgres(t, options)})
	standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Synchronous: true})
	r.Env["CDCRELAY_DATABASE_URL"] = stack.PostgresURL(r.Name, standby.Addr(), r.Postgres.Addr())
	r.MustRun("init")
	return r, standby
}

// NewWithOnlySynchronousStandby makes a rig on a primary with a synchronous standby, and runs init.
// It leaves synchronized_standby_slots empty, so that Postgres itself holds no event back.
func NewWithOnlySynchronousStandby(t *testing.T, options Options) (*Rig, *stack.Postgres) {
	t.Helper()
	options.Postgres = StartPostgres(t, stack.PostgresOptions{})
	r := New(t, options)
	standby := StartStandby(t, r.Postgres, stack.StandbyOptions{Settings: stack.Settings{"wal_retrieve_retry_interval": "100ms"}})
	if standby.Major >= 17 {
		Must(t, standby.Configure(stack.Settings{"sync_replication_slots": "off"}))
		Must(t, standby.Reload())
	}
	r.SetOnPrimary("synchronous_standby_names", "standby")
	Must(t, r.Postgres.AwaitTrue(`SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'`))
	r.MustRun("init")
	return r, standby
}

// SetOnPrimary changes a setting of the rig's Postgres, and reloads it.
func (r *Rig) SetOnPrimary(setting, value string) {
	r.T.Helper()
	Must(r.T, r.Postgres.Configure(stack.Settings{setting: value}))
	Must(r.T, r.Postgres.Reload())
}

// MoveToPostgres points both the test and the rig's commands at another cluster that has the database.
func (r *Rig) MoveToPostgres(postgres *stack.Postgres) {
	r.UsePostgres(postgres)
	r.Env["CDCRELAY_DATABASE_URL"] = postgres.URL(r.Name)
}

// StartWaitingInstance starts a second relay, and waits until it stands by.
func (r *Rig) StartWaitingInstance() *Process {
	r.T.Helper()
	waiting := r.Start("run")
	waiting.WaitLog("standing by")
	return waiting
}
