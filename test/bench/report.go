package main

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cdcrelay/test/stack"
)

//go:embed method.md
var method string

type report struct {
	options
	machine  string
	began    time.Time
	results  results
	failures []error
}

func (r *report) save() error {
	return errors.Join(
		os.WriteFile(filepath.Join(r.out, "results.md"), []byte(r.markdown()), 0o644),
		os.WriteFile(filepath.Join(r.out, "chart.svg"), []byte(r.results.chart()), 0o644),
	)
}

func (r *report) markdown() string {
	var page strings.Builder
	for _, failure := range r.failures {
		fmt.Fprintf(&page, "**Failed:** %s\n\n", between(failure.Error(), "", "\n"))
	}
	if r.rounds < 3 || r.warmUp == 0 {
		page.WriteString("**A trial, not a result:** that takes at least three rounds and a warm-up.\n\n")
	}
	var targets [][]string
	for _, t := range r.results.targets(r.options) {
		targets = append(targets, t.cells())
	}
	writeTable(&page, "Targets", []string{"", "Target", "Measured", "Verdict"}, targets)
	for _, w := range r.workloads {
		if runs, ran := r.results[w.name]; ran {
			r.writeWorkload(&page, w, runs)
		}
	}

	fmt.Fprintf(&page, "## Method\n\n%s\n\nRounds: %d. Compression: %s. Warm-up: %d events. Steady runs last %s and idle ones %s. "+
		"The many-topics run has %d topics, and the many-tables run %d tables. All this took %s.\n\n%s", r.machine, r.rounds, r.compression, r.warmUp,
		r.steadyFor, r.idleFor, r.topicCount, r.tableCount, time.Since(r.began).Round(time.Second), method)
	fmt.Fprintf(&page, "- Both tuned Debeziums have %s.\n- For throughput: %s, and `%s`.\n- For latency: %s, and `%s`.\n", listSettings(commonTuning),
		listSettings(throughputTuning), strings.Join(throughputJVM, " "), listSettings(latencyTuning), strings.Join(latencyJVM, " "))
	return page.String()
}

func (r *report) writeWorkload(page *strings.Builder, w *workload, runs standings) {
	entrants := w.entrants(r.contenders)
	headings, rows := []string{""}, make([][]string, len(entrants))
	for i, c := range entrants {
		rows[i] = []string{c.title}
	}
	for _, m := range measures {
		if !slices.ContainsFunc(entrants, func(c *contender) bool { return runs.summarize(c, m).exists() }) {
			continue
		}
		headings = append(headings, string(m))
		for i, c := range entrants {
			rows[i] = append(rows[i], runs.summarize(c, m).String())
		}
	}
	writeTable(page, w.title, headings, rows)
}

func writeTable(page *strings.Builder, title string, headings []string, rows [][]string) {
	fmt.Fprintf(page, "## %s\n\n| %s |\n|%s\n", title, strings.Join(headings, " | "), strings.Repeat("---|", len(headings)))
	for _, row := range rows {
		fmt.Fprintf(page, "| %s |\n", strings.Join(row, " | "))
	}
	page.WriteString("\n")
}

func listSettings(settings stack.Settings) string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, fmt.Sprintf("`%s=%s`", name, settings[name]))
	}
	return strings.Join(list, ", ")
}
