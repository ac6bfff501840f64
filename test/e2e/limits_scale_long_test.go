//go:build servers && long

package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"strconv"
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/replay"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

var scaleRows = flag.Int("scale-rows", 1_000_000, "the larger size for TestCommandsScaleWithTheOutbox, which also runs a tenth of it")

// commandCost is what one command took. Its CPU time leaves out Postgres's.
type commandCost struct {
	elapsed, cpu time.Duration
	peakMiB      int64
}

func measureCommand[Result any](r *Rig, args ...string) (result Result, cost commandCost) {
	r.T.Helper()
	cmd := r.Command(append(args, "--json")...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	started := time.Now()
	running, err := stack.StartProcess(cmd)
	Must(r.T, err)
	r.T.Cleanup(running.Kill)
	// The exit status's own figure includes the test's memory, from before the exec.
	Within(r.T, time.Hour, args[0]+" ends", func() bool {
		if peak, err := stack.PeakRSS(running.PID()); err == nil {
			cost.peakMiB = peak >> 20
		}
		return !running.Running()
	})
	cost.elapsed, cost.cpu = time.Since(started), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	if code := running.Wait(); code != 0 || cost.peakMiB > 64 {
		r.T.Fatalf("%s exited with %d, in %d MiB: %s", args[0], code, cost.peakMiB, &stderr)
	}
	r.T.Logf("%s: %.2f s, %.2f s of CPU, %d MiB", args[0], cost.elapsed.Seconds(), cost.cpu.Seconds(), cost.peakMiB)
	Must(r.T, json.Unmarshal(stdout.Bytes(), &result))
	return result, cost
}

func TestCommandsScaleWithTheOutbox(t *testing.T) {
	postgres := StartPostgres(t, stack.PostgresOptions{})
	costs := map[string][]commandCost{}
	for _, rows := range []int64{int64(*scaleRows / 10), int64(*scaleRows)} {
		t.Logf("%d rows", rows)
		r := New(t, Options{Postgres: postgres, PlainBinary: true})
		r.Exec(`CREATE TABLE outbox (id bigint PRIMARY KEY, aggregatetype text, aggregateid text, payload text)`)
		r.MustRun("init")
		r.MustRun("release")
		r.Exec(`INSERT INTO outbox SELECT n, 'order', 'key-' || n % 1000, repeat('x', 100) FROM generate_series(1, $1::bigint) n`, rows)
		r.Exec(`VACUUM ANALYZE outbox`)

		recovered, recoverCost := measureCommand[repair.Recovery](r, "recover")
		verified, verifyCost := measureCommand[inspect.Verdict](r, "verify")
		_, traceCost := measureCommand[json.RawMessage](r, "trace", strconv.FormatInt(rows, 10))
		replayed, replayCost := measureCommand[replay.Result](r, "replay", "--from", "earliest")
		r.DropSlot()
		if recovered.Published != rows || verified.Published != rows || replayed.Sent != rows {
			t.Fatalf("of %d rows, %d were recovered, %d verified and %d replayed", rows, recovered.Published, verified.Published, replayed.Sent)
		}
		if traceCost.elapsed > time.Second {
			t.Errorf("trace of the newest event took %s", traceCost.elapsed)
		}
		for name, cost := range map[string]commandCost{"recover": recoverCost, "verify": verifyCost, "replay": replayCost} {
			costs[name] = append(costs[name], cost)
		}
	}
	// Wide enough for a machine that grows busier meanwhile, and far below a quadratic hundredfold.
	for name, cost := range costs {
		if cost[1].elapsed > 40*cost[0].elapsed {
			t.Errorf("%s of ten times the rows took %s, against %s", name, cost[1].elapsed, cost[0].elapsed)
		}
	}
}

func TestRetentionKeepsPaceWithADrain(t *testing.T) {
	const rows = 500_000
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.CreateTopic("order", 12, nil)
	r.MustRun("init")
	r.InsertMany(Load{Rows: rows, Keys: 1000, Padding: 480, PerTransaction: 1000})
	end := r.CurrentLSN()

	started := time.Now()
	r.StartRelay("--retention", "0s")
	Within(t, 5*time.Minute, "the backlog is published", func() bool { return r.ConfirmedLSN() >= end })
	published := time.Since(started)
	Within(t, 5*time.Minute, "its rows are deleted", func() bool { return Value[bool](r, `SELECT NOT EXISTS (SELECT FROM cdcrelay.ledger)`) })
	behind := time.Since(started) - published
	t.Logf("%d events published in %.1f s, and the last row deleted %.1f s later", rows, published.Seconds(), behind.Seconds())
	if left := Value[int](r, `SELECT count(*) FROM outbox`); left > 0 || behind > 10*time.Second {
		t.Errorf("%d rows are left, and cleanup was %s behind", left, behind)
	}
}
