package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"cdcrelay/internal/problem"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"cdcrelay": main, "probe": probeMain})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits is the script command `exits CODE PROGRAM ARGS...`.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// probeMain is cdcrelay with extra commands, which use what the root gives and need no server.
func probeMain() {
	app := newApp()
	root := newRootCommand(app)
	add := func(name string, run func(cmd *cobra.Command) error) *cobra.Command {
		cmd := &cobra.Command{Use: name, RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd) }}
		root.AddCommand(cmd)
		return cmd
	}
	var result *output
	result = addJSONFlag(add("show", func(*cobra.Command) error {
		app.log.Debug("showing")
		return result.print(app.config, func(w io.Writer) { fmt.Fprintln(w, app.config.Slot, app.config.Tables, app.config.Brokers) })
	}))
	add("refuse", func(*cobra.Command) error {
		return fmt.Errorf("starting: %w", problem.New(problem.Setup, "table \x1b[2J is gone").WithFix("run init"))
	})
	add("break", func(*cobra.Command) error { return io.ErrUnexpectedEOF })
	demand := add("demand", func(*cobra.Command) error { return nil })
	demand.Flags().String("from", "", "")
	cobra.CheckErr(demand.MarkFlagRequired("from"))
	add("ask", func(cmd *cobra.Command) error {
		fmt.Println(map[answer]string{declined: "declined", agreed: "agreed", notAsked: "not asked"}[confirm(cmd.Context(), "Go on?")])
		return nil
	})
	// This one sends itself the signals that its arguments name, each once the last has been noticed.
	add("signal", func(cmd *cobra.Command) error {
		for i, name := range cmd.Flags().Args() {
			if err := exec.Command("sh", "-c", "kill -"+name+" $PPID").Run(); err != nil {
				return err
			}
			<-cmd.Context().Done()
			if i > 0 {
				time.Sleep(time.Minute) // A shutdown that hangs.
			}
			fmt.Println("cancelled")
		}
		return nil
	})
	os.Exit(app.execute(cancelOnSignal(), root))
}

func TestPrintableEscapesWhatATerminalWouldObey(t *testing.T) {
	for text, want := range map[string]string{
		`Zoë "注文" \ 1`:         `Zoë "注文" \ 1`,
		"a\x1b[2J\r\n\tb":      `a\x1b[2J\r\n\tb`,
		"\u009b\u202e\x7f\xff": `\u009b\u202e\x7f\xff`,
	} {
		if got := printable(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
