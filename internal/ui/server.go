// Package ui is the console: pages over the checks and queries that the commands use.
package ui

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/inspect"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const (
	loopback = "127.0.0.1"
	// pageLimit ends a request whose connection to Postgres has gone silent.
	pageLimit = 45 * time.Second
)

// Options are the console's own flags.
type Options struct {
	Addr     string
	ReadOnly bool
	// Fleet, unless it is nil, has the relays to show in place of one. The list gives their databases FleetWait to answer.
	Fleet     []config.Member
	FleetWait time.Duration
}

// console serves the pages of one relay.
type console struct {
	cfg      config.Config
	log      *slog.Logger
	readOnly bool
	// name is the relay's name in a fleet, and is empty outside one.
	name string

	readings readings
	checkup  checkup
	requests requests
	replays  replays
}

// newConsole returns a console whose work in the background is counted in background, and ends with ctx.
func newConsole(ctx context.Context, background *sync.WaitGroup, cfg config.Config, log *slog.Logger, readOnly bool) *console {
	c := &console{cfg: cfg, log: log, readOnly: readOnly}
	c.checkup.background = background
	c.checkup.examine = func() []inspect.Finding { return inspect.Doctor(ctx, cfg, log) }
	c.replays.launch = func(job *replayJob) {
		ctx, cancel := context.WithCancel(ctx)
		job.cancel = cancel
		background.Go(func() { job.run(ctx, cfg, log) })
	}
	return c
}

// Serve runs the console until ctx ends. Once it listens, it calls announce with the link.
func Serve(ctx context.Context, cfg config.Config, log *slog.Logger, options Options, announce func(link string) error) error {
	listener, err := listen(ctx, options.Addr)
	if err != nil {
		return err
	}
	defer listener.Close()
	bound := *listener.Addr().(*net.TCPAddr)
	if !bound.IP.IsLoopback() {
		log.Warn("the console is open to the network, without TLS", "address", bound.String(), "fix", "leave the host out of --addr, and forward the port")
	}
	if bound.IP.IsUnspecified() {
		bound.IP = net.ParseIP(loopback)
	}
	token := rand.Text()
	if err := announce(fmt.Sprintf("http://%s/%s/", bound.String(), token)); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	mux, root := http.NewServeMux(), "/"+token+"/"
	if options.Fleet == nil {
		newConsole(ctx, &background, cfg, log, options.ReadOnly).route(mux, root)
	} else {
		newFleetConsole(ctx, &background, log, options).route(mux, root)
	}
	server := &http.Server{
		Handler:     guard(token, mux),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: pageLimit, WriteTimeout: 2 * pageLimit,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // A request for the relay is stored whole or not at all.
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func listen(ctx context.Context, addr string) (net.Listener, error) {
	addr = strings.TrimSpace(addr)
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = "", addr
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, problem.New(problem.Usage, "--addr has no usable port").WithFix("give a port, as in --addr 8081 or --addr 127.0.0.1:8081")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(host, loopback), port))
	if err != nil {
		return nil, problem.New(problem.Setup, "--addr cannot be used: %v", err).WithFix("give a free port of this machine, or leave --addr out")
	}
	return listener, nil
}

func (c *console) withStore(r *http.Request, work func(context.Context, *store.Store) error) error {
	return preflight.WithRelay(r.Context(), c.cfg, func(ledger *store.Store) error { return work(r.Context(), ledger) })
}
