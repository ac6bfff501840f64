package registry

import (
	"context"
	"errors"
	"net/http"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/route/schemafmt"
)

// commandPatience is how long a command goes on asking a registry that is slow or limits the rate.
const commandPatience = 20 * time.Second

// Reader is for commands, which wait for the registry and give up if it fails. It reads each subject once, so all of one
// command's events see the same versions. Only one goroutine may use it.
type Reader struct {
	client *client
	known  map[string]*answer
}

// NewReader returns a Reader that has read nothing yet.
func (r *Registry) NewReader() *Reader { return &Reader{r.client, map[string]*answer{}} }

// Ping fails unless a schema registry answers, and accepts the login.
func (r *Reader) Ping(ctx context.Context) error {
	// Unlike the list of subjects, this answer is small, and needs no right to any subject.
	var types []string
	if err := r.client.sr.Do(ctx, http.MethodGet, "/schemas/types", nil, &types); err != nil {
		return r.problem(ctx, err)
	}
	return nil
}

// Latest returns the subject's latest version, or the fault of a subject that is missing or unusable.
func (r *Reader) Latest(ctx context.Context, subject string) (*schemafmt.Schema, *event.Fault, error) {
	known, err := r.read(ctx, subject, false)
	if err != nil {
		return nil, nil, err
	}
	if known.fault != nil {
		return nil, known.fault, nil
	}
	return known.versions[0], nil, nil
}

// Encode replaces the record's JSON value by its encoding, or sets its Fault. It leaves alone a record without a subject.
func (r *Reader) Encode(ctx context.Context, record *event.Record) error {
	if record.Subject == "" || record.Fault != nil {
		return nil
	}
	payload, fault := parse(record)
	for withEarlier := false; fault == nil; withEarlier = true {
		known, err := r.read(ctx, record.Subject, withEarlier)
		if err != nil {
			return err
		}
		value, unfit := known.encode(payload)
		if unfit == nil {
			record.Value = value
			return nil
		}
		if known.complete || known.fault != nil {
			fault = unfit
		}
	}
	record.Fault = fault
	return nil
}

func (r *Reader) read(ctx context.Context, subject string, withEarlier bool) (*answer, error) {
	before := r.known[subject]
	if before != nil && (before.complete || !withEarlier) {
		return before, nil
	}
	var soFar progress
	for began := time.Now(); ; {
		found, err := r.client.fetch(ctx, subject, before, withEarlier, &soFar)
		if err == nil {
			if len(r.known) >= maxSubjects {
				clear(r.known)
			}
			r.known[subject] = found
			return found, nil
		}
		cause := r.client.explain(err).Cause
		if cause != event.RegistryRateLimited && cause != event.RegistrySlow || time.Since(began) >= commandPatience || poll.Sleep(ctx, fetchGap) != nil {
			return nil, r.problem(ctx, err)
		}
	}
}

func (r *Reader) problem(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	why := r.client.explain(err)
	return problem.New(problem.Setup, "%s", why.Detail).WithFix("%s", why.Fix)
}
