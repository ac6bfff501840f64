//go:build servers

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cdcrelay/test/stack"
)

// patience is generous because Kafka starts twice, beside other tests.
const patience = 3 * time.Minute

// TestTutorial types the tutorial's commands into a shell beside a running demo. Each must print
// what the page shows, and the demo's consumer must get the events that the page promises.
func TestTutorial(t *testing.T) {
	dir := t.TempDir()
	demo, screen := startDemo(t, dir)
	terminal := openTerminal(t, dir)
	for _, step := range tutorialSteps(t) {
		// The page tells the reader to repeat these two until they show the change.
		repeatable := strings.HasPrefix(step.command, "cdcrelay status") || strings.HasPrefix(step.command, "cdcrelay trace")
		wantFailure := strings.Contains(step.output, "stalled")
		eventually(t, func() error {
			output, failed := terminal.run(t, step.command)
			if failed == wantFailure && shows(output, step.output) {
				return nil
			}
			err := fmt.Errorf("$ %s\nprinted (failed: %t):\n%s\nbut the page shows:\n%s", step.command, failed, output, step.output)
			if !repeatable {
				t.Fatal(err)
			}
			return err
		})
	}

	for key, want := range map[string][]string{
		"mine":  {"OrderPlaced", "OrderPaid", "OrderPlaced (replay)", "OrderPaid (replay)"},
		"inv-1": {"InvoiceIssued", "InvoicePaid"},
	} {
		eventually(t, func() error {
			if got := received(screen(), key); !slices.Equal(got, want) {
				return fmt.Errorf("the consumer got %q for the key %s, want %q", got, key, want)
			}
			return nil
		})
	}
	demo.Signal(syscall.SIGINT)
	if code := demo.Wait(); code != 0 || !strings.Contains(screen(), "the consumer received them all") {
		t.Errorf("the demo exited with %d", code)
	}
}

// startDemo does in dir what `make demo` does. The screen is all that the demo has printed.
func startDemo(t *testing.T, dir string, flags ...string) (demo *stack.Process, screen func() string) {
	bin := filepath.Join(dir, "bin")
	must(t, stack.BuildRelay(filepath.Join(bin, "cdcrelay")))
	if output, err := exec.Command("go", "build", "-o", bin, ".").CombinedOutput(); err != nil {
		t.Fatalf("building the demo: %v\n%s", err, output)
	}
	log, err := os.Create(filepath.Join(dir, "screen"))
	must(t, err)
	defer log.Close()
	screen = func() string {
		text, err := os.ReadFile(log.Name())
		must(t, err)
		return string(text)
	}
	cmd := exec.Command(filepath.Join(bin, "demo"), flags...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	demo, err = stack.StartProcess(cmd)
	must(t, err)
	t.Cleanup(func() {
		demo.Kill()
		if t.Failed() {
			t.Logf("the demo printed:\n%s", screen())
		}
	})
	eventually(t, func() error {
		if !demo.Running() {
			t.Fatal("the demo ended")
		}
		if len(received(screen(), "1")) == 0 {
			return errors.New("the first order has not arrived")
		}
		return nil
	})
	return demo, screen
}

// received lists the types of the events with that key that the consumer has printed, in order.
func received(screen, key string) (types []string) {
	for _, match := range regexp.MustCompile(`(?m) key=`+key+` +(\w+) .*?( \(replay\))?$`).FindAllStringSubmatch(screen, -1) {
		types = append(types, match[1]+match[2])
	}
	return types
}

type step struct{ command, output string }

// tutorialSteps reads the page's console blocks, in which "$ " starts a command and the rest is its output.
func tutorialSteps(t *testing.T) (steps []step) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)```").FindAllStringSubmatch(string(page), -1) {
		for _, text := range strings.Split(strings.ReplaceAll(block[1], "\\\n", ""), "\n$ ")[1:] {
			command, output, _ := strings.Cut(text, "\n")
			steps = append(steps, step{command, output})
		}
	}
	return steps
}

// varying matches what differs between runs: LSNs, times, random ids, ages, sizes and process ids.
var varying = regexp.MustCompile(`[0-9A-F]+/[0-9A-F]+|\d{4}-\d\d-\d\dT[\d:.]+Z|replay=[\w-]+|[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f-]{21}|` +
	`\d+ (seconds?|minutes?) ago|\b(\d+[ms])+\b|[\d.]+ (B|KiB|MiB)|process \d+`)

// shows reports whether the output has the wanted lines, in order. A line "..." stands for any lines.
func shows(output, want string) bool {
	normal := func(line string) string {
		return strings.Join(strings.Fields(varying.ReplaceAllString(line, "*")), " ")
	}
	var lines []string
	for line := range strings.Lines(output) {
		lines = append(lines, normal(line))
	}
	for line := range strings.Lines(want) {
		if line = normal(line); line == "" || line == "..." {
			continue
		}
		i := slices.Index(lines, line)
		if i < 0 {
			return false
		}
		lines = lines[i+1:]
	}
	return true
}

// terminal is one shell, so that variables last from one command to the next.
type terminal struct {
	keyboard io.Writer
	screen   *bufio.Scanner
}

func openTerminal(t *testing.T, dir string) terminal {
	cmd := exec.Command("bash")
	// The reader's own settings must not get in the way.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CDCRELAY_SLOT=another_relay")
	keyboard, err := cmd.StdinPipe()
	must(t, err)
	screen, err := cmd.StdoutPipe()
	must(t, err)
	shell, err := stack.StartProcess(cmd)
	must(t, err)
	t.Cleanup(shell.Kill)
	return terminal{keyboard, bufio.NewScanner(screen)}
}

func (term terminal) run(t *testing.T, command string) (output string, failed bool) {
	const marker = "the command exited with "
	_, err := fmt.Fprintf(term.keyboard, "{ %s; } </dev/null 2>&1; echo %s$?\n", command, marker)
	must(t, err)
	for term.screen.Scan() {
		if code, ended := strings.CutPrefix(term.screen.Text(), marker); ended {
			return output, code != "0"
		}
		output += term.screen.Text() + "\n"
	}
	t.Fatalf("the shell ended at %s:\n%s", command, output)
	return "", true
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
