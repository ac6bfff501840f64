package registry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/route/schemafmt"
)

const (
	// fetchGap is the least time between two fetches of a subject, so that a flood of unfit events is no flood of requests.
	fetchGap       = 200 * time.Millisecond
	longestBackoff = 5 * time.Second
)

// answer is what one fetch has found out about a subject. It never changes.
type answer struct {
	// asked is when the fetch began, so the answer is at least that new.
	asked time.Time
	// versions are the newest first. Until an event has needed the earlier ones, there is only the latest, and complete is false.
	versions []*schemafmt.Schema
	complete bool
	// fault is set in place of versions if the subject is missing or unusable, as it has been since missingSince.
	fault        *event.Fault
	missingSince time.Time
}

// subject is an entry of the cache. Registry.mu guards its fields.
type subject struct {
	name string
	// known is nil until a fetch has succeeded, and failure is nil unless the last one failed.
	known   *answer
	failure *event.Obstacle
	used    time.Time
	// doubted is the time of the last Recheck.
	doubted time.Time

	// scheduled is set from the wish for a fetch until that has ended. wanted is the time of the first wish since the last
	// fetch that succeeded, or zero.
	scheduled    bool
	wanted       time.Time
	wantsEarlier bool
	notBefore    time.Time
	pauses       backoff.BackOff
	// progress belongs to the goroutine that fetches.
	progress progress
}

// lookUp returns what is known of a subject, or nil, and whether events may be encoded by that now.
func (r *Registry) lookUp(name string, now time.Time) (known *answer, usable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.subjects[name]
	if s == nil || s.known == nil {
		return nil, false
	}
	if s.used = now; s.known.fault != nil {
		if s.known.asked.Before(s.doubted) {
			return nil, false
		}
		return s.known, false
	}
	age := now.Sub(s.known.asked)
	if age >= refreshAge {
		r.schedule(s)
	}
	return s.known, age < staleAge || time.Since(s.wanted) >= refreshPatience
}

// Recheck makes the subject's events wait for a new answer if the last one was that it is missing or unusable.
// An operator may retry an event a moment after registering its schema.
func (r *Registry) Recheck(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.subjects[name]; s != nil {
		s.doubted = time.Now()
	}
}

// want has a subject fetched, and says what its events are waiting for meanwhile.
func (r *Registry) want(name string, withEarlier bool) *event.Obstacle {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.subjects[name]
	if s == nil {
		if len(r.subjects) >= maxSubjects && !r.evict() {
			return &slow
		}
		s = &subject{name: name, used: time.Now()}
		r.subjects[name] = s
	}
	s.wantsEarlier = s.wantsEarlier || withEarlier
	if r.schedule(s); s.failure != nil {
		return s.failure
	}
	return &slow
}

// evict forgets the subject that has been idle longest, and reports whether there was one that no fetch is waiting for.
func (r *Registry) evict() bool {
	var idlest *subject
	for _, s := range r.subjects {
		if !s.scheduled && (idlest == nil || s.used.Before(idlest.used)) {
			idlest = s
		}
	}
	if idlest != nil {
		delete(r.subjects, idlest.name)
	}
	return idlest != nil
}

func (r *Registry) schedule(s *subject) {
	if s.scheduled {
		return
	}
	if s.scheduled = true; s.wanted.IsZero() {
		s.wanted = time.Now()
	}
	time.AfterFunc(time.Until(s.notBefore), func() { r.due <- s })
}

// refresh fetches a subject. If that fails, what was known stays in use.
func (r *Registry) refresh(ctx context.Context, s *subject) {
	r.mu.Lock()
	before, withEarlier := s.known, s.wantsEarlier
	r.mu.Unlock()

	found, err := r.client.fetch(ctx, s.name, before, withEarlier, &s.progress)

	r.mu.Lock()
	defer r.mu.Unlock()
	s.scheduled = false
	switch {
	case err == nil:
		s.known, s.failure, s.pauses, s.wanted, s.notBefore = found, nil, nil, time.Time{}, time.Now().Add(fetchGap)
	case ctx.Err() == nil:
		if s.pauses == nil {
			s.pauses = backoff.NewExponentialBackOff(backoff.WithInitialInterval(fetchGap), backoff.WithMaxInterval(longestBackoff), backoff.WithMaxElapsedTime(0))
		}
		s.failure, s.notBefore = new(r.client.explain(err)), time.Now().Add(s.pauses.NextBackOff())
	}
	select {
	case r.fetched <- struct{}{}:
	default:
	}
}
