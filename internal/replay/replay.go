// Package replay publishes again the events that the ledger lists as published.
//
// A replay has two passes. The check (plan.go) walks the range's lines (walk.go), takes each event's row from the archive or
// else from the outbox, and routes it as it was routed then (routing.go). It keeps the records (staging.go), and lets go of
// Postgres. Only then is the user asked, and are the records sent (send.go). A replay writes nothing to Postgres, so the
// live relay and its cleanup neither notice it nor disturb it. The exception is --only-missing (mend.go), which records the
// new offsets.
package replay

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/registry"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

// Options say what to replay, where to, and what may be accepted.
type Options struct {
	From, To Bound
	// Topics are those that the events went to the first time. Topics and Keys are nil for all.
	Topics, Keys []string
	// Into replaces every event's topic, unless it is empty.
	Into string
	// Rate is the most events a second, or 0 for no limit.
	Rate int

	// OnlyMissing sends only the events that Kafka has lost, and records their new offsets.
	OnlyMissing bool

	DryRun, AllowMissing, AllowChanged, Force bool
	// FromForm is set by the console, so that advice names the fields of its form.
	FromForm bool

	// Checked and Sent are told how many more events each pass has been through.
	Checked, Sent func(events int)
	// Approve is called once all is checked and there is something to send. Its error ends the replay.
	Approve func(*Result) error
}

// Flawed is a published event that cannot be sent as it was.
type Flawed struct {
	ID       string `json:"id"`
	Position string `json:"position"`
	Topic    string `json:"topic"`
	Reason   Reason `json:"reason"`
}

// Result is what a replay found and did.
type Result struct {
	DryRun bool `json:"dry_run"`
	// Run is the value of the replay header.
	Run string `json:"run,omitempty"`
	// From and To are the range as understood. To is empty if none was given.
	From string `json:"from"`
	To   string `json:"to,omitempty"`
	// OpenEnded says that the range ends where the ledger did, at the end of Available.
	OpenEnded bool              `json:"open_ended"`
	Available *store.Replayable `json:"available"`

	// Events are to be sent, and Topics counts them by where they go.
	Events int64            `json:"events"`
	Topics map[string]int64 `json:"topics"`
	Sent   int64            `json:"sent"`
	// Archived counts those of the Events whose rows came from the archive.
	Archived int64 `json:"archived"`
	// Resume is the --from that finishes a replay that stopped early.
	Resume string `json:"resume_from,omitempty"`

	Changed int64 `json:"changed"`
	// Missing events cannot be sent. Omitted lists the first of them.
	Missing int64    `json:"missing"`
	Omitted []Flawed `json:"omitted"`
	// Unnamed counts those of the Missing events whose ids have left the ledger.
	Unnamed int64 `json:"unnamed"`
	// Pruned says that cleanup has cut into the range, leaving no trace of which events it took.
	Pruned bool `json:"pruned"`

	// Parked, Discarded and Undelivered events were never published, so they are not replayed.
	Parked      int64 `json:"parked"`
	Discarded   int64 `json:"discarded"`
	Undelivered int64 `json:"undelivered"`
	// Erased events are left out on purpose. They are counted for as long as their marks are kept.
	Erased int64 `json:"erased"`

	// Kafka is the check that has chosen the events, with OnlyMissing.
	Kafka *kafkacheck.Report `json:"kafka,omitempty"`
	// LossesEnded are the topics about which the relay has stopped reporting a loss.
	LossesEnded []string `json:"losses_ended,omitempty"`
	// LossesKept are those about which it goes on, because some of their events could not be checked.
	LossesKept []string `json:"losses_kept,omitempty"`
}

// replay is one call of Run.
type replay struct {
	Options
	scope
	cfg config.Config
	log *slog.Logger

	// box is the outbox as of the present snapshot. It is nil if the scope's outboxErr is set.
	box     *preflight.Outbox
	routers routers
	// schemas is nil until an event needs encoding.
	schemas *registry.Reader
	// onlyToday routes every event by the command's own settings, and not by those that published it.
	onlyToday bool

	walk   walk
	staged staging
	// mending is nil without OnlyMissing.
	mending *mending
	// result is nil until the range is fixed.
	result       *Result
	firstChanged Flawed
}

// Run checks the whole range, and then sends it. Once the check is through, there is a Result even beside an error.
func Run(ctx context.Context, cfg config.Config, log *slog.Logger, options Options) (result *Result, err error) {
	r := &replay{Options: options, cfg: cfg, log: log}
	if r.OnlyMissing {
		if err := cfg.RequireOffsets("--only-missing"); err != nil {
			return nil, err
		}
	}
	if !r.OnlyMissing || r.DryRun {
		return r.run(ctx)
	}
	// The lock covers the check too, which must see the offsets that an earlier run has recorded.
	err = database.WithStore(ctx, cfg, func(ledger *store.Store) error {
		return ledger.WithMendLock(ctx, func(ctx context.Context) (err error) {
			result, err = r.run(ctx)
			return err
		})
	})
	if result == nil {
		err = beforeSending(ctx, err)
	}
	return result, err
}

func (r *replay) run(ctx context.Context) (*Result, error) {
	if r.OnlyMissing && r.From.kind == earliest {
		r.From = Bound{} // The check goes back further than the rows do.
	}
	defer func() { r.mending.close() }()
	usesBroker := !r.DryRun || r.OnlyMissing || r.cfg.HasBrokers()
	if usesBroker {
		if err := r.reachDestination(ctx); err != nil {
			return nil, beforeSending(ctx, err)
		}
	}
	defer r.staged.close()
	if err := r.plan(ctx); err != nil {
		return nil, beforeSending(ctx, err)
	}

	err := r.checkRows()
	if r.mending != nil {
		r.result.Kafka, err = r.mending.report, cmp.Or(r.mending.report.Unfinished(), err)
	}
	if err == nil && usesBroker {
		err = r.checkTopics(ctx)
	}
	if err != nil || r.DryRun {
		return r.result, beforeSending(ctx, err)
	}
	if r.result.Events == 0 {
		return r.result, r.endLosses(ctx)
	}
	if err := r.Approve(r.result); err != nil {
		return nil, err
	}
	if err := r.checkErasures(ctx); err != nil {
		return nil, fmt.Errorf("nothing was sent: %w", err)
	}
	r.result.Run = r.now.Time.UTC().Format("20060102T150405Z") + "-" + rand.Text()[:8]
	send := r.send
	if r.mending != nil {
		send = r.mend
	}
	if err := r.untilErasure(ctx, send); err != nil {
		return r.result, r.withResume(err)
	}
	return r.result, r.endLosses(ctx)
}

func beforeSending(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return problem.New(problem.Setup, "the replay was interrupted before it sent anything").WithFix("run the same command again")
	}
	return database.Explain(err)
}

// access accepts any cluster, since filling another one is a use of replay. But the ledger's offsets are those of the
// relay's own cluster, so OnlyMissing accepts no other.
func (r *replay) access() publish.Access {
	if r.OnlyMissing && r.head != nil {
		return publish.Access{Log: r.log, ClusterID: r.head.ClusterID}
	}
	return publish.Access{Log: r.log}
}

func (r *replay) dial(ctx context.Context) (publish.Cluster, error) {
	destination := r.cfg.Destination()
	cluster, err := destination.Dial(ctx, r.access())
	if err != nil {
		return nil, fmt.Errorf("nothing was sent, because %s must answer first: %w", destination.Traits().Name, err)
	}
	return cluster, nil
}

// reachDestination makes sure that the destination answers, before a long check of the range that could otherwise only end in failure.
func (r *replay) reachDestination(ctx context.Context) error {
	if err := r.cfg.RequireBrokers(); err != nil {
		return err
	}
	cluster, err := r.dial(ctx)
	if err == nil {
		cluster.Close()
	}
	return err
}
