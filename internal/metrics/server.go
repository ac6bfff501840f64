// Package metrics serves /metrics, /healthz and /readyz. It only observes: the relay runs the same without it.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/relay"
)

const (
	// wedgedAfter is far longer than the second between two reports of a loop that never waits for I/O.
	wedgedAfter  = time.Minute
	requestLimit = 10 * time.Second
)

// Serve listens on cfg.Listen until stop is called.
func Serve(cfg config.Config, log *slog.Logger, monitor *relay.Monitor, version string) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		cancel()
		return nil, problem.New(problem.Setup, "--listen cannot be used: %v", err).
			WithFix("give a free port, and an address of this machine or none, as in --listen :8080")
	}
	sampler := &sampler{config: cfg, log: log, monitor: monitor}
	latency := newLatency()
	monitor.Pipeline.Latency = latency
	server := &http.Server{
		Handler:     newHandler(cfg, version, monitor.Activity, sampler.latest, latency),
		ReadTimeout: requestLimit, WriteTimeout: requestLimit, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	log.Info("serving metrics and health", "address", listener.Addr().String())

	var goroutines sync.WaitGroup
	goroutines.Go(func() { sampler.run(ctx) })
	goroutines.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics and health are no longer served", "error", err.Error())
		}
	})
	return func() {
		cancel()
		_ = server.Close() // The process is ending.
		goroutines.Wait()
	}, nil
}

func newHandler(cfg config.Config, version string, activity func() relay.Activity, latest func() sample, latency prometheus.Histogram) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	names := prometheus.Labels{"database": strings.ToValidUTF8(cfg.Database, "?"), "slot": cfg.Slot}
	prometheus.WrapRegistererWith(names, registry).MustRegister(collector{version, cfg.Destination().Traits().Label(), activity, latest}, latency)

	mux := http.NewServeMux()
	// A compressor takes more memory than the page.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if at := activity().At; !at.IsZero() && time.Since(at) > wedgedAfter {
			answer(w, false, "wedged")
		} else {
			answer(w, true, "ok")
		}
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		now := activity()
		answer(w, isReady(now), strings.TrimSpace(fmt.Sprint(now.Role, " ", now.Block)))
	})
	return mux
}

// isReady answers /readyz. An instance that is blocked by something that its own settings can cause is not ready, so that
// a bad deployment does not replace a working one. A gap blocks every instance until `recover`, and must not hold up a
// deployment.
func isReady(now relay.Activity) bool {
	return now.Role != relay.Connecting && (now.Role != relay.Blocked || now.Block == relay.ByGap)
}

func answer(w http.ResponseWriter, passes bool, text string) {
	if !passes {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = fmt.Fprintln(w, text) // A prober that has hung up needs no answer.
}
