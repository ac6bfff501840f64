//go:build servers

package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Runbook is a page of docs/ whose commands a test runs: the cdcrelay lines of its sh blocks, and
// its sql blocks. The test fails if it ends with a command that it has not taken.
type Runbook struct {
	// Examples maps each example value in the page, such as an LSN, to the one to use instead.
	Examples map[string]string

	rig   *Rig
	page  string
	steps []runbookStep // those not yet taken
}

type runbookStep struct {
	heading, text string
	isSQL         bool
}

// Runbook reads a page, such as "replay.md". With headings, the test answers for those sections only.
func (r *Rig) Runbook(page string, headings ...string) *Runbook {
	r.T.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "docs", page))
	Must(r.T, err)
	book := &Runbook{Examples: map[string]string{}, rig: r, page: page}
	wanted := map[string]bool{}
	for _, heading := range headings {
		wanted[heading] = true
	}
	for _, step := range parseRunbook(string(text)) {
		if len(headings) == 0 || wanted[step.heading] {
			book.steps = append(book.steps, step)
		}
	}
	r.T.Cleanup(func() {
		if !r.T.Failed() && len(book.steps) > 0 {
			r.T.Errorf("%s: nothing ran %q under %q", page, book.steps[0].text, book.steps[0].heading)
		}
	})
	return book
}

func parseRunbook(page string) (steps []runbookStep) {
	var heading, language, block string
	inBlock := false
	for line := range strings.Lines(page) {
		info, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && !inBlock:
			inBlock, language, block = true, info, ""
		case isFence:
			inBlock = false
			steps = append(steps, runbookSteps(heading, language, block)...)
		case inBlock:
			block += line
		case strings.HasPrefix(line, "#"):
			heading = strings.TrimSpace(strings.TrimLeft(line, "#"))
		}
	}
	return steps
}

func runbookSteps(heading, language, block string) (steps []runbookStep) {
	switch language {
	case "sql":
		steps = append(steps, runbookStep{heading: heading, text: block, isSQL: true})
	case "sh":
		for line := range strings.Lines(strings.ReplaceAll(block, "\\\n", "")) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "cdcrelay ") {
				steps = append(steps, runbookStep{heading: heading, text: line})
			}
		}
	}
	return steps
}

// Run takes every remaining step under a heading, in order. Each must succeed. The Stdout of a sql
// block is its rows, one to a line, with | between the columns.
func (b *Runbook) Run(heading string) []Result {
	b.rig.T.Helper()
	results := []Result{b.Step(heading)}
	for b.next(heading) >= 0 {
		results = append(results, b.Step(heading))
	}
	return results
}

// Step takes the next step under a heading, which must succeed.
func (b *Runbook) Step(heading string) Result {
	b.rig.T.Helper()
	step := b.take(heading)
	if step.isSQL {
		return Result{Stdout: b.rig.PsqlCommand(step.text)}
	}
	return b.rig.MustRun(b.arguments(step)...)
}

// Args takes the next step under a heading and returns its arguments, for a command that is to
// fail or to keep running.
func (b *Runbook) Args(heading string) []string {
	b.rig.T.Helper()
	return b.arguments(b.take(heading))
}

func (b *Runbook) next(heading string) int {
	for i, step := range b.steps {
		if step.heading == heading {
			return i
		}
	}
	return -1
}

func (b *Runbook) take(heading string) runbookStep {
	b.rig.T.Helper()
	i := b.next(heading)
	if i < 0 {
		b.rig.T.Fatalf("%s has no further command under %q", b.page, heading)
	}
	step := b.steps[i]
	b.steps = append(b.steps[:i], b.steps[i+1:]...)
	var pairs []string
	for example, value := range b.Examples {
		pairs = append(pairs, example, value)
	}
	step.text = strings.NewReplacer(pairs...).Replace(step.text)
	return step
}

// arguments has a shell split the line, so that quotes and comments mean what they do for a reader.
func (b *Runbook) arguments(step runbookStep) []string {
	b.rig.T.Helper()
	if step.isSQL {
		b.rig.T.Fatalf("%s: the next step under %q is SQL, not a command", b.page, step.heading)
	}
	words, err := exec.Command("sh", "-c", `cdcrelay() { printf '%s\0' "$@"; }; `+step.text).Output()
	if err != nil {
		b.rig.T.Fatalf("%s: %s: %v", b.page, step.text, err)
	}
	return strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")
}
