// Bench measures cdcrelay beside Debezium, a poller and Postgres's own limits, on real servers that
// it starts. It reads /proc, so it needs Linux. See -help.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	contenders []*contender
	workloads  []*workload

	backlogSize, warmUp, largeRows, topicCount, tableCount, rounds int
	steadyFor, idleFor                                             time.Duration
	compression, relay, attach, out                                string
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if len(os.Args) > 1 && os.Args[1] == pollerCommand {
		err = runPoller(ctx, os.Args[2:])
	} else {
		err = benchmark(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func benchmark(ctx context.Context) error {
	opts, err := parseOptions()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(opts.out, 0o755); err != nil {
		return err
	}
	b := &bench{options: opts}
	defer b.close()
	result := &report{options: opts, began: time.Now(), results: results{}}
	if result.machine, err = b.start(ctx); err != nil {
		return err
	}
	if err := b.warm(ctx); err != nil {
		return fmt.Errorf("warming up: %w", err)
	}

	// A failed workload yields no figures, but it does not throw away those of the others.
	for _, w := range opts.workloads {
		entrants := w.entrants(opts.contenders)
		if len(entrants) == 0 || ctx.Err() != nil {
			continue
		}
		runs, err := w.run(ctx, b, w, entrants)
		if err != nil {
			log.Printf("%s FAILED: %v", w.name, err)
			result.failures = append(result.failures, fmt.Errorf("%s: %w", w.name, err))
		} else {
			result.results[w.name] = runs
		}
		if err := result.save(); err != nil {
			return err
		}
	}
	fmt.Print(result.markdown())
	return errors.Join(append(result.failures, ctx.Err())...)
}

func parseOptions() (opts options, err error) {
	contenderName := func(c *contender) string { return c.name }
	workloadName := func(w *workload) string { return w.name }
	who := flag.String("contenders", joinNames(contenders, contenderName), "who runs")
	what := flag.String("workloads", joinNames(workloads, workloadName), "what they run")
	flag.IntVar(&opts.backlogSize, "events", 800_000, "events in a backlog, enough for 5 s; slow contenders and workloads get a part")
	flag.IntVar(&opts.warmUp, "warm-up", 150_000, "events that warm each JVM before anything is measured; 0 for none")
	flag.IntVar(&opts.largeRows, "large-transaction", promisedTransaction, "rows in the large transaction")
	flag.IntVar(&opts.topicCount, "topics", promisedTopics, "topics in the many-topics workload")
	flag.IntVar(&opts.tableCount, "tables", promisedTables, "tables in the many-tables workload")
	flag.IntVar(&opts.rounds, "rounds", 3, "runs of each contender in each workload")
	flag.DurationVar(&opts.steadyFor, "steady-for", 10*time.Second, "length of a steady run; keep it a multiple of the poller's 5s")
	flag.DurationVar(&opts.idleFor, "idle-for", 10*time.Second, "length of an idle run")
	flag.StringVar(&opts.compression, "compression", "none", "for every producer: none, gzip, snappy, lz4 or zstd")
	flag.StringVar(&opts.relay, "relay", "bin/cdcrelay", "the binary to measure")
	flag.StringVar(&opts.attach, "attach", "", "a shell command to run beside each measured cdcrelay, such as 'perf record -g -p $PID'")
	flag.StringVar(&opts.out, "out", "bin/bench-results", "the folder for results.md and chart.svg")
	flag.Parse()

	if flag.NArg() > 0 {
		return opts, fmt.Errorf("%q is not a flag: see -help", flag.Arg(0))
	}
	if min(opts.backlogSize, opts.largeRows, opts.topicCount, opts.tableCount, opts.rounds) < 1 || min(opts.steadyFor, opts.idleFor) < time.Second {
		return opts, errors.New("sizes and rounds must be positive, and durations at least 1s")
	}
	if _, known := codecs[opts.compression]; !known {
		return opts, fmt.Errorf("-compression %q: give none, gzip, snappy, lz4 or zstd", opts.compression)
	}
	if opts.contenders, err = choose(contenders, contenderName, *who); err != nil {
		return opts, fmt.Errorf("-contenders: %w", err)
	}
	if opts.workloads, err = choose(workloads, workloadName, *what); err != nil {
		return opts, fmt.Errorf("-workloads: %w", err)
	}
	return opts, nil
}

// choose returns the items that a comma-separated list names, in their own order.
func choose[T any](all []T, name func(T) string, list string) ([]T, error) {
	wanted := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, want := range wanted {
		if !slices.ContainsFunc(all, func(item T) bool { return name(item) == want }) {
			return nil, fmt.Errorf("%q is not one of %s", want, joinNames(all, name))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(wanted, name(item)) }), nil
}

func joinNames[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	return strings.Join(names, ",")
}
