package ui

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"cdcrelay/internal/fleet"
)

// fleetConsole serves the list of a fleet's relays, and each relay's own console under relay/NAME/.
type fleetConsole struct {
	log     *slog.Logger
	options Options
	// consoles has none for a relay whose file cannot be used.
	consoles map[string]*console
	// read belongs to no request, because other tabs wait for the same report.
	read func() fleet.Report

	mu     sync.Mutex // guards latest, and is held while it is renewed
	latest fleetPage
}

type fleetPage struct {
	fleet.Report
	At time.Time
}

func newFleetConsole(ctx context.Context, background *sync.WaitGroup, log *slog.Logger, options Options) *fleetConsole {
	f := &fleetConsole{log: log, options: options, consoles: map[string]*console{}}
	f.read = func() fleet.Report { return fleet.Read(ctx, options.Fleet, options.FleetWait) }
	for _, member := range options.Fleet {
		if member.Err == nil {
			c := newConsole(ctx, background, member.Config, log.With("relay", member.Name), options.ReadOnly)
			c.name, f.consoles[member.Name] = member.Name, c
		}
	}
	return f
}

func (f *fleetConsole) route(mux *http.ServeMux, root string) {
	mux.HandleFunc("GET "+root+"{$}", f.showList)
	mux.HandleFunc("GET "+root+"assets/{file}", serveAsset)

	// Each relay has a mux of its own, since a file's name may hold characters that a pattern would take for a wildcard.
	relayRoot, muxes := root+"relay/{name}/", map[string]*http.ServeMux{}
	for name, c := range f.consoles {
		muxes[name] = http.NewServeMux()
		c.route(muxes[name], relayRoot)
	}
	mux.HandleFunc(relayRoot, func(w http.ResponseWriter, r *http.Request) {
		if relay := muxes[r.PathValue("name")]; relay != nil {
			relay.ServeHTTP(w, r)
		} else {
			http.Error(w, "The fleet has no usable settings file of this name.", http.StatusNotFound)
		}
	})
}

func (f *fleetConsole) showList(w http.ResponseWriter, _ *http.Request) {
	frame{Title: "Relays", Page: "fleet", ReadOnly: f.options.ReadOnly, Body: f.report()}.send(w, http.StatusOK, f.log)
}

func (f *fleetConsole) report() fleetPage {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.latest.At) >= statusLife {
		f.latest.Report = f.read()
		f.latest.At = time.Now()
	}
	return f.latest
}
