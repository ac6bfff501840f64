//go:build servers

package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"cdcrelay/test/stack"
)

// Result is what a finished command left behind. Code is -1 if a signal ended it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Process is a running cdcrelay. It is killed when the test ends, and its log is shown if the test failed.
type Process struct {
	*stack.Process
	T              testing.TB
	stdout, stderr Output
}

// Command prepares cdcrelay with the rig's Env, and none of the caller's own settings.
func (r *Rig) Command(args ...string) *exec.Cmd {
	r.T.Helper()
	binary, err := r.Binary()
	Must(r.T, err)
	cmd := exec.Command(binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "CDCRELAY_") || strings.HasPrefix(variable, "PG") || strings.HasPrefix(variable, "AWS_")
	})
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0") // the default adds a second to every exit
	for name, value := range r.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// Start starts any cdcrelay command, and does not wait.
func (r *Rig) Start(args ...string) *Process {
	r.T.Helper()
	// An idle session reports its statistics only after ten seconds, which a recovery waits for. One that ends reports at once.
	if !r.KeepSessions {
		r.DB.Reset()
	}
	return r.StartCommand(r.Command(args...))
}

// StartCommand starts any program, such as one of the examples, and does not wait.
func (r *Rig) StartCommand(cmd *exec.Cmd) *Process {
	r.T.Helper()
	p := &Process{T: r.T}
	name, args := filepath.Base(cmd.Path), cmd.Args[1:]
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	var err error
	p.Process, err = stack.StartProcess(cmd)
	Must(r.T, err)
	r.T.Cleanup(func() {
		p.Kill()
		if _, report, raced := strings.Cut(p.Stderr(), "WARNING: DATA RACE"); raced {
			r.T.Errorf("%s %q has a data race:%s", name, args, report)
		} else if r.T.Failed() && p.Stderr() != "" {
			r.T.Logf("stderr of %s %q (pid %d, exit code %d):\n%s", name, args, p.PID(), p.Wait(), LastLines(p.Stderr(), 60))
		}
	})
	return p
}

// StartRelay starts cdcrelay run with the given flags, and waits until it streams.
func (r *Rig) StartRelay(flags ...string) *Process {
	r.T.Helper()
	p := r.Start(append([]string{"run"}, flags...)...)
	p.WaitLog("streaming")
	return p
}

// Run runs a command to its end.
func (r *Rig) Run(args ...string) Result {
	r.T.Helper()
	return r.Start(args...).WaitExit(Patience)
}

// MustRun runs a command that has to succeed.
func (r *Rig) MustRun(args ...string) Result {
	r.T.Helper()
	return r.MustExit(0, nil, args...)
}

// MustExit runs a command that has to exit with code, and print each of mentions on stdout or stderr.
func (r *Rig) MustExit(code int, mentions []string, args ...string) Result {
	r.T.Helper()
	result := r.Run(args...)
	if result.Code != code {
		r.T.Fatalf("cdcrelay %q exited with %d, want %d; stdout:\n%s", args, result.Code, code, result.Stdout)
	}
	for _, text := range mentions {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			r.T.Fatalf("cdcrelay %q does not mention %q; stdout:\n%s", args, text, result.Stdout)
		}
	}
	return result
}

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// LogLine is one JSON log line, by attribute.
type LogLine map[string]any

// Logs returns the lines so far whose msg is exactly the given one.
func (p *Process) Logs(msg string) []LogLine {
	var lines []LogLine
	for text := range strings.Lines(p.Stderr()) {
		var line LogLine
		if json.Unmarshal([]byte(text), &line) == nil && line["msg"] == msg {
			lines = append(lines, line)
		}
	}
	return lines
}

// WaitLog waits for a line with the given msg, and returns the first.
func (p *Process) WaitLog(msg string) LogLine {
	p.T.Helper()
	return p.WaitLogCount(msg, 1)
}

// WaitLogCount waits for the nth line with the given msg, counted from the start of the process.
func (p *Process) WaitLogCount(msg string, n int) LogLine {
	p.T.Helper()
	p.WaitOutput(fmt.Sprintf("log line %q number %d", msg, n), func() bool { return len(p.Logs(msg)) >= n })
	return p.Logs(msg)[n-1]
}

// WaitStderr waits until text appears anywhere in the log.
func (p *Process) WaitStderr(text string) {
	p.T.Helper()
	p.WaitOutput(fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(p.Stderr(), text) })
}

// WaitOutput waits until appeared returns true, and ends the test if the process exits first.
func (p *Process) WaitOutput(what string, appeared func() bool) {
	p.T.Helper()
	Eventually(p.T, what, func() bool { return !p.Running() || appeared() })
	if !appeared() {
		p.T.Fatalf("cdcrelay exited with %d before %s", p.Wait(), what)
	}
}

// WaitExit ends the test unless the process exits within limit.
func (p *Process) WaitExit(limit time.Duration) Result {
	p.T.Helper()
	select {
	case <-p.Exited():
	case <-time.After(limit):
		p.T.Fatalf("cdcrelay (pid %d) is still running after %s", p.PID(), limit)
	}
	return Result{Code: p.Wait(), Stdout: p.Stdout(), Stderr: p.Stderr()}
}

// MustFail ends the test unless the process exits with 1 within limit, and has logged each of mentions.
func (p *Process) MustFail(limit time.Duration, mentions ...string) {
	p.T.Helper()
	result := p.WaitExit(limit)
	if result.Code != 1 || slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(result.Stderr, text) }) {
		p.T.Fatalf("cdcrelay exited with %d, want 1 and a mention of each of %q", result.Code, mentions)
	}
}

// Stop sends SIGTERM, and ends the test unless the process exits with 0.
func (p *Process) Stop() {
	p.T.Helper()
	p.Signal(syscall.SIGTERM)
	if result := p.WaitExit(Patience); result.Code != 0 {
		p.T.Fatalf("cdcrelay exited with %d after SIGTERM", result.Code)
	}
}

// PeakRSS is the most memory, in bytes, that the process has held. It must still be running, on Linux.
func (p *Process) PeakRSS() int64 {
	p.T.Helper()
	peak, err := stack.PeakRSS(p.PID())
	Must(p.T, err)
	return peak
}

// Output is a buffer that can be read while a process writes to it.
type Output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
