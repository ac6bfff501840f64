// Package registry encodes records under the schemas that a schema registry holds. It only ever reads from the registry.
//
// A Registry is a cache that a whole process shares, and that outlives its sessions. Try encodes from the cache and never
// waits. When it lacks something it says so, and Run fetches that in the background. Commands that may wait use a Reader.
//
// An event is found unfit only by an answer that the registry gave after the event was read. So an event is never parked
// because the cache was old, or because the registry is down.
package registry

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/credentials"
	"cdcrelay/internal/timescale"
	"cdcrelay/route/schemafmt"
)

var (
	// A subject in use is fetched again at refreshAge, without holding up its events. One that has been idle can be much
	// older, so from staleAge on its events wait for the answer, but for no longer than refreshPatience.
	refreshAge = timescale.Of(30 * time.Second)
	staleAge   = timescale.Of(50 * time.Second)
)

const (
	refreshPatience = time.Second
	// missingLife is how long the answer that a subject is missing holds. Its parked events leave by themselves, so an old
	// answer does little harm, and asking for each event would slow all others down.
	missingLife = 3 * time.Second
	// maxSubjects bounds the cache. The subject that has been idle longest makes room.
	maxSubjects     = 4096
	probesPerSecond = 10
)

// Registry is one schema registry, with what has been fetched from it. Any goroutine may use it.
type Registry struct {
	client *client
	// due has the subjects that Run is to fetch. It has room for all, so sending never blocks.
	due     chan *subject
	fetched chan struct{}
	probes  *rate.Limiter

	mu       sync.Mutex
	subjects map[string]*subject
}

// New returns an empty cache. It sends no request.
func New(address *url.URL, login credentials.Registry) *Registry {
	return &Registry{
		client: newClient(address, login), due: make(chan *subject, maxSubjects), fetched: make(chan struct{}, 1),
		probes: rate.NewLimiter(probesPerSecond, 3*probesPerSecond), subjects: map[string]*subject{},
	}
}

// Result is what came of a try to encode a record. Exactly one of Value, Fault and Wait is set.
type Result struct {
	Value []byte
	Fault *event.Fault
	// MissingFor goes with a Fault of the subject. It is how long the registry has given no better answer.
	MissingFor time.Duration
	// Wait says why there is no answer yet. Try again after a signal from Fetched, and after a second at the latest.
	Wait *event.Obstacle
}

// Try encodes the record's JSON value under the newest version of its subject that it fits. read is when the caller got the record.
func (r *Registry) Try(record *event.Record, read time.Time) Result {
	payload, fault := parse(record)
	if fault != nil {
		return Result{Fault: fault}
	}
	known, usable := r.lookUp(record.Subject, read)
	if known != nil && known.fault != nil && known.asked.After(read.Add(-missingLife)) {
		if time.Since(known.asked) >= missingLife/4 {
			r.want(record.Subject, false)
		}
		return Result{Fault: known.fault, MissingFor: known.asked.Sub(known.missingSince)}
	}
	if !usable {
		return Result{Wait: r.want(record.Subject, false)}
	}
	value, fault := known.encode(payload)
	if fault != nil && (!known.complete || !known.asked.After(read)) {
		return Result{Wait: r.want(record.Subject, true)}
	}
	return Result{Value: value, Fault: fault}
}

func parse(record *event.Record) (schemafmt.Payload, *event.Fault) {
	payload, mismatch := schemafmt.Parse(record.Value)
	if mismatch != nil {
		return payload, &event.Fault{Cause: event.BadJSON, Detail: mismatch.String() + "; insert a corrected event, and discard this one"}
	}
	return payload, nil
}

// encode writes the payload under the newest version that it fits. Otherwise the fault says why it does not fit the latest.
func (known *answer) encode(payload schemafmt.Payload) ([]byte, *event.Fault) {
	if known.fault != nil {
		return nil, known.fault
	}
	latest := known.versions[0]
	value, mismatch := latest.Encode(payload)
	if mismatch == nil {
		return value, nil
	}
	for _, earlier := range known.versions[1:] {
		if value, unfit := earlier.Encode(payload); unfit == nil {
			return value, nil
		}
	}
	fault := &event.Fault{Cause: event.SchemaMismatch, Detail: fmt.Sprintf("under version %d of subject %q, %s", latest.Version, latest.Subject, mismatch)}
	if mismatch.TooLarge {
		fault.Cause = event.TooLarge
	}
	if len(known.versions) > 1 {
		fault.Detail += ", and no earlier version fits"
	}
	fault.Detail += "; register a version that it fits and retry the event, or discard it"
	return nil, fault
}

// Has reports whether the subject had a usable schema when it was last fetched. If not, it has that fetched again,
// but so few a second that a great many missing subjects do not hold up the others.
func (r *Registry) Has(name string) bool {
	known, _ := r.lookUp(name, time.Now())
	has := known != nil && known.fault == nil
	if !has && r.probes.Allow() {
		r.want(name, false)
	}
	return has
}

// Fetched signals after each fetch, whatever came of it. It is for one receiver.
func (r *Registry) Fetched() <-chan struct{} { return r.fetched }

// Run fetches what Try and Has have asked for, until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	// With several fetchers, one slow subject does not hold up the others.
	const fetchers = 4
	var running sync.WaitGroup
	for range fetchers {
		running.Go(func() {
			for ctx.Err() == nil {
				select {
				case s := <-r.due:
					r.refresh(ctx, s)
				case <-ctx.Done():
				}
			}
		})
	}
	running.Wait()
	r.client.http.CloseIdleConnections()
}
