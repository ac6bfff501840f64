package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"cdcrelay/test/stack"
)

func newRelay(name, title string, flags ...string) *contender {
	return newRelayWith(name, title, func(*outbox) []string { return flags })
}

// newRelayWith is newRelay for flags that depend on the servers.
func newRelayWith(name, title string, flags func(*outbox) []string) *contender {
	return &contender{
		name: name, title: title, kind: relay,
		prepare: func(ctx context.Context, o *outbox, slot string) error { return o.initRelay(ctx, slot, flags(o)...) },
		start: func(ctx context.Context, o *outbox, slot string) (*running, error) {
			return o.startRelay(o.relayCommand(ctx, "run", slot, flags(o)...), false)
		},
	}
}

func startReplay(ctx context.Context, o *outbox, slot string) (*running, error) {
	return o.startRelay(o.relayCommand(ctx, "replay", slot, "--from", "earliest"), true)
}

func (o *outbox) relayCommand(ctx context.Context, verb, slot string, flags ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, o.relay, append([]string{verb, "--slot", slot}, flags...)...)
	// These are variables, so that a contender's flags replace them.
	cmd.Env = append(cmd.Environ(), "CDCRELAY_DATABASE_URL="+stack.PostgresURL(o.database, o.postgresAddr),
		"CDCRELAY_BROKERS="+o.brokers, "CDCRELAY_COMPRESSION="+o.compression)
	if o.Tables > 0 {
		cmd.Env = append(cmd.Env, "CDCRELAY_TABLE=tenant_*.outbox")
	}
	return cmd
}

func (o *outbox) initRelay(ctx context.Context, slot string, flags ...string) error {
	if out, err := o.relayCommand(ctx, "init", slot, flags...).CombinedOutput(); err != nil {
		return fmt.Errorf("cdcrelay init: %w\n%s", err, out)
	}
	return nil
}

// startRelay also starts the -attach command, which is expected to end when the relay does.
func (o *outbox) startRelay(cmd *exec.Cmd, endsByItself bool) (*running, error) {
	r, err := startChild(cmd, endsByItself)
	if err != nil {
		return nil, err
	}
	log.Printf("cdcrelay has pid %d", cmd.Process.Pid)
	if o.attach == "" {
		return r, nil
	}
	attached := exec.Command("sh", "-c", o.attach)
	attached.Env = append(attached.Environ(), "PID="+strconv.Itoa(cmd.Process.Pid))
	attached.Stdout, attached.Stderr = os.Stderr, os.Stderr
	if err := attached.Start(); err != nil {
		return nil, errors.Join(err, r.stop())
	}
	stop := r.stop
	r.stop = func() error { return errors.Join(stop(), attached.Wait()) }
	return r, nil
}

// startChild runs a contender that is a process of its own, and must exit 0.
func startChild(cmd *exec.Cmd, endsByItself bool) (*running, error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := stack.StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	r := &running{failure: func() error {
		if process.Running() || process.Wait() == 0 {
			return nil
		}
		return fmt.Errorf("exit code %d:\n%s", process.Wait(), &output)
	}}
	r.stop = func() error {
		if !endsByItself {
			process.Signal(syscall.SIGTERM)
		}
		select {
		case <-process.Exited():
		case <-time.After(patience):
			process.Kill()
		}
		return r.failure()
	}
	if !endsByItself {
		r.pid = process.PID()
	}
	return r, nil
}
