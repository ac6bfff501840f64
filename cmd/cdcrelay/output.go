package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
)

// output prints a command's result on stdout.
type output struct {
	cmd  *cobra.Command
	json bool
}

// addJSONFlag gives the command --json, and returns the output that obeys it.
func addJSONFlag(cmd *cobra.Command) *output {
	o := &output{cmd: cmd}
	cmd.Flags().BoolVar(&o.json, "json", false, "print the result as JSON")
	return o
}

// print writes result as JSON, or else calls text. A failed write is reported here, so text need not check.
func (o *output) print(result any, text func(w io.Writer)) error {
	if o.json {
		encoder := json.NewEncoder(o.cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	buffered := bufio.NewWriter(o.cmd.OutOrStdout())
	text(buffered)
	return buffered.Flush()
}

// answer is the outcome of confirm.
type answer int

const (
	declined answer = iota
	agreed
	// notAsked means that nobody is there. The command decides whether it may go on without consent.
	notAsked
)

// canAsk reports whether both stdin and stderr are a terminal.
func canAsk() bool {
	return isTerminal(os.Stdin) && isTerminal(os.Stderr)
}

// noTerminal is the error of a command that has to ask first, where nobody can answer.
func noTerminal(command string) error {
	return problem.New(problem.Usage, "%s asks first, and there is no terminal", command).WithFix("add --yes, or look first with --dry-run")
}

// confirm asks a yes-or-no question on the terminal. Without a terminal it returns notAsked.
func confirm(ctx context.Context, question string) answer {
	if !canAsk() {
		return notAsked
	}
	fmt.Fprintf(os.Stderr, "%s [y/N] ", printable(question))
	// A read from a terminal cannot be cancelled, so after Ctrl-C this goroutine ends with the process.
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is a no.
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-typed:
		if line == "y" || line == "yes" {
			return agreed
		}
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	}
	return declined
}

// printable escapes what a terminal would obey. Every text that comes from a row or a server goes through it.
var printable = display.Printable

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd()))
}
