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
}

type console struct {
	cfg      config.Config
	log      *slog.Logger
	readOnly bool

	readings readings
	checkup  checkup
	requests requests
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
	c := &console{cfg: cfg, log: log, readOnly: options.ReadOnly}
	c.checkup.examine = func() []inspect.Finding { return inspect.Doctor(ctx, cfg, log) }
	defer c.checkup.running.Wait()
	defer cancel()
	server := &http.Server{
		Handler:     c.handler(token),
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

// handler routes the pages. Each is directly under the token, so that links are relative and survive a forwarded port.
func (c *console) handler(token string) http.Handler {
	mux := http.NewServeMux()
	route := func(method, name string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(method+" /"+token+"/"+name, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), pageLimit)
			defer cancel()
			if r.Method == http.MethodPost && c.readOnly {
				c.fail(w, http.StatusForbidden, problem.New(problem.Usage, "this console is read-only").WithFix("start `cdcrelay ui` without --read-only"))
			} else if err := serve(w, r.WithContext(ctx)); err != nil {
				c.fail(w, statusOf(err), err)
			}
		})
	}
	route("GET", "{$}", c.showOverview)
	route("GET", "letters", c.showParked)
	route("GET", "event", c.showEvent)
	route("GET", "request", c.showRequest)
	route("POST", "retry", c.retry)
	route("POST", "discard", c.proposeDiscard)
	route("POST", "confirm", c.confirmDiscard)
	mux.Handle("GET /"+token+"/assets/{file}", http.StripPrefix("/"+token, http.FileServerFS(files)))
	return guard(token, mux)
}

func statusOf(err error) int {
	switch problem.KindOf(err) {
	case problem.Usage:
		return http.StatusBadRequest
	case problem.Setup, problem.Gap:
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable
}

func (c *console) withStore(r *http.Request, work func(context.Context, *store.Store) error) error {
	return preflight.WithRelay(r.Context(), c.cfg, func(ledger *store.Store) error { return work(r.Context(), ledger) })
}
