package main

import (
	"fmt"
	"log"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// measure is a column's heading.
type measure string

const (
	backlogEvents       measure = "Backlog"
	timedFor            measure = "Timed for, s"
	rate                measure = "Events/s"
	delayP50            measure = "Delay p50, ms"
	delayP99            measure = "Delay p99, ms"
	cpuPerEvent         measure = "CPU, µs/event"
	cpuShare            measure = "CPU, % of a core"
	peakMemory          measure = "Peak memory, MiB"
	databaseCPUPerEvent measure = "Database CPU, µs/event"
	databaseCPUShare    measure = "Database CPU, % of a core"
	walPerEvent         measure = "WAL, bytes/event"
	walWritten          measure = "WAL, bytes"
	queriesPerThousand  measure = "Queries per 1,000 events"
	queriesPerMinute    measure = "Queries/min"
	outboxQueries       measure = "Queries on the outbox"
)

var measures = []measure{
	backlogEvents, timedFor, rate, delayP50, delayP99, cpuPerEvent, cpuShare, peakMemory, databaseCPUPerEvent,
	databaseCPUShare, walPerEvent, walWritten, queriesPerThousand, queriesPerMinute, outboxQueries,
}

type (
	// figures are those of one run.
	figures map[measure]float64
	// standings are one workload's runs, by contender.
	standings map[string][]figures
	// results are by workload.
	results map[string]standings
)

func (s standings) record(w *workload, c *contender, run figures) {
	s[c.name] = append(s[c.name], run)
	var parts []string
	for _, m := range measures {
		if value, measured := run[m]; measured {
			parts = append(parts, fmt.Sprintf("%s: %s", m, number(value)))
		}
	}
	log.Printf("%s, %s | %s", w.name, c.name, strings.Join(parts, " | "))
}

// summary is one measure over all runs. Without runs it is NaN, and so is whatever is computed from it.
type summary struct{ median, low, high float64 }

func (s standings) summarize(c *contender, m measure) summary {
	var values []float64
	for _, run := range s[c.name] {
		if value, measured := run[m]; measured {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return summary{math.NaN(), math.NaN(), math.NaN()}
	}
	slices.Sort(values)
	n := len(values)
	return summary{median: (values[(n-1)/2] + values[n/2]) / 2, low: values[0], high: values[n-1]}
}

func (s summary) exists() bool { return !math.IsNaN(s.median) }

func (s summary) String() string {
	if !s.exists() {
		return "–"
	}
	if number(s.low) == number(s.high) {
		return number(s.median)
	}
	return fmt.Sprintf("%s (%s–%s)", number(s.median), number(s.low), number(s.high))
}

// percentile is by nearest rank, so it is always a value that was measured.
func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

// number keeps three significant digits, and never rounds a small value to zero.
func number(value float64) string {
	if value >= 100 && !math.IsInf(value, 0) {
		return humanize.Comma(int64(math.Round(value)))
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
