//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cdcrelay/test/stack"
)

// relay supervises one instance. Only the fault that has the relay lane may start or end it.
// One that exits to ask for consent is started again once the operator has dealt with that.
type relay struct {
	world                    *world
	name                     string
	log                      *os.File
	databaseLink, brokerLink *stack.Proxy

	mu      sync.Mutex // guards current
	current *instance
}

// instance is one process of a relay.
type instance struct {
	*stack.Process
	// dismissed is set once it has been told to end.
	dismissed atomic.Bool
	lastWords lastLines
}

// lastLines keeps the end of what a process writes.
type lastLines struct{ text []byte }

func (l *lastLines) Write(data []byte) (int, error) {
	const kept = 4096
	l.text = append(l.text, data...)
	l.text = l.text[max(0, len(l.text)-kept):]
	return len(data), nil
}

// last is the line that says why a relay exited.
func (l *lastLines) last() string {
	text := strings.TrimSpace(string(l.text))
	return text[strings.LastIndex(text, "\n")+1:]
}

// cdcrelay prepares a command that has none of the caller's own settings.
func (w *world) cdcrelay(ctx context.Context, databaseURL string, brokerLink *stack.Proxy, args ...string) *exec.Cmd {
	if w.delivery != "" {
		args = append(args, "--delivery", w.delivery)
	}
	cmd := exec.CommandContext(ctx, w.binary, args...)
	cmd.Env = append(w.broker.environment(brokerLink), "CDCRELAY_DATABASE_URL="+databaseURL, "CDCRELAY_SLOT="+slotName)
	return cmd
}

func (r *relay) start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.startLocked()
}

func (r *relay) startLocked() (err error) {
	url := stack.PostgresURL("postgres", r.databaseLink.Addr()) + "&application_name=" + r.name
	flags, _ := r.world.settings.args()
	cmd := r.world.cdcrelay(context.Background(), url, r.brokerLink, append([]string{"run", "--on-slot-loss", "recover"}, flags...)...)
	started := &instance{}
	cmd.Stderr = io.MultiWriter(r.log, &started.lastWords)
	fmt.Fprintln(r.log, "== started at", time.Now().Format(time.RFC3339Nano), flags)
	if started.Process, err = stack.StartProcess(cmd); err != nil {
		return err
	}
	r.current = started
	r.world.witness.noteStart()
	go func() { r.world.check(r.supervise(started)) }()
	return nil
}

// supervise waits for an instance to end, and fails unless it had a reason that a person must deal with.
func (r *relay) supervise(i *instance) error {
	code := i.Wait()
	// The fault that renames a column dismisses the instance before it clears outdated, so that is read first.
	outdated := r.world.settings.outdated.Load()
	if i.dismissed.Load() {
		return nil
	}
	refusal := i.lastWords.last()
	r.world.journal.Printf("%s exited with code %d: %s", r.name, code, refusal)
	switch {
	case code == 1 && len(consentsNamedIn(refusal)) > 0:
		if err := r.world.operator.answerRelay(refusal); err != nil {
			return err
		}
	case outdated && strings.Contains(refusal, "column"):
		return nil // That fault starts it again.
	default:
		return fmt.Errorf("%s exited by itself with code %d: %s", r.name, code, refusal)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i.dismissed.Load() {
		return nil
	}
	return r.startLocked()
}

func (r *relay) signal(signal syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current.Signal(signal)
}

func (r *relay) latest() *instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// dismiss keeps the present instance from being started again.
func (r *relay) dismiss() *instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current.dismissed.Store(true)
	return r.current
}

func (r *relay) kill() { r.dismiss().Kill() }

func (r *relay) killAndRestart() error {
	r.kill()
	return r.start()
}

// stop asks for a clean stop, and fails unless it gets one.
func (r *relay) stop(ctx context.Context) error {
	// A process that has only just started cannot handle signals yet.
	if err := r.world.awaitQuery(r.name+" has connected",
		"SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = $1", r.name); err != nil {
		return err
	}
	i := r.dismiss()
	i.Signal(syscall.SIGTERM)
	if err := await(ctx, r.name+" stops", func(context.Context) (bool, error) { return !i.Running(), nil }); err != nil {
		return err
	}
	if code := i.Wait(); code != 0 {
		return fmt.Errorf("%s exited with code %d after SIGTERM: see %s", r.name, code, r.log.Name())
	}
	return nil
}

func (r *relay) other() *relay {
	if r == r.world.relays[0] {
		return r.world.relays[1]
	}
	return r.world.relays[0]
}

func (w *world) relayNamed(name string) *relay {
	if w.relays[0].name == name {
		return w.relays[0]
	}
	return w.relays[1]
}

func (w *world) killRelays() {
	for _, r := range w.relays {
		r.kill()
	}
}

func (w *world) restartRelays() error {
	w.killRelays()
	return errors.Join(w.relays[0].start(), w.relays[1].start())
}
