//go:build servers && long

package e2e

import (
	"path/filepath"
	"strconv"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// A missing publication is an error in the stream up to Postgres 17, and only a warning from 18.
func TestRecoverAfterThePublicationWasRemadeOnPostgres18(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	recoverAfterPublicationWasRemade(NewWithHistory(t, Options{Postgres: postgres}))
}

func TestRecoverAfterPgUpgrade(t *testing.T) {
	t.Parallel()
	const section = "Major upgrade"
	old := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 15)})
	upgraded := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	r := NewWithHistory(t, Options{Postgres: old})
	relay := r.StartRelay()
	book := r.Runbook("recovery.md", section)
	book.Step(section)
	relay.Stop()
	r.InsertMany(Load{Rows: 5})

	Must(t, old.StopFast(Patience))
	Must(t, upgraded.StopFast(Patience))
	// From 18 initdb turns checksums on, and pg_upgrade wants both clusters alike.
	for _, command := range [][]string{
		{"pg_checksums", "--disable", "--no-sync", upgraded.DataDir()},
		{
			"pg_upgrade", "--username=postgres", "--no-sync",
			"--old-bindir", filepath.Dir(old.Tool("postgres")), "--old-datadir", old.DataDir(), "--old-port", strconv.Itoa(old.Port),
			"--new-datadir", upgraded.DataDir(), "--new-port", strconv.Itoa(upgraded.Port),
		},
	} {
		if output, err := upgraded.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	Must(t, upgraded.Start())
	r.MoveToPostgres(upgraded)
	r.InsertMany(Load{Rows: 5})

	waiting := r.Start("run", "--on-slot-loss", "recover")
	waiting.WaitStderr("the slot was released")
	waiting.Stop()
	book.Run(section)
	r.ResumeAndAudit()
}
