package repair

import (
	"cmp"
	"context"

	"cdcrelay/event"

	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
)

// publishSpool is a recovery's first step. The spool's events committed before any that the gap can hold, and their
// positions are those of the server's history before any restore, which the next step may leave behind.
func (r *recovery) publishSpool(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil || box.Head.Progress.Spool.Events == 0 {
		return err
	}
	job := pipeline.Job{
		Mode: pipeline.Unspool, Source: func(context.Context, *pipeline.Feed) error { return nil },
		Preemptible: r.Unattended, OnCommit: r.count,
	}
	if r.AllowMissing {
		job.OnSpoolDamage = func(damage *store.SpoolDamage) {
			r.log.Warn("going on without some spooled events; those whose rows remain are published from the outbox", "cause", damage.Error())
		}
	}
	if err := session.RunPipeline(ctx, r.cfg, r.log, r.ledger.ListingLate(), box, job); err != nil {
		return err
	}
	if err := r.ledger.ClearSpool(ctx); err != nil {
		return err
	}
	head, err := preflight.RequireHead(ctx, r.ledger, r.cfg)
	if err == nil {
		r.Head.Progress = head.Progress
	}
	return err
}

// surveySpool reads the spool before anything is changed, to find any damage. For a dry run it also counts the events whose
// rows are gone, which the table does not show.
func (r *recovery) surveySpool(ctx context.Context) (err error) {
	progress := r.Head.Progress
	if r.result.Spooled = progress.Spool.Events; len(r.gaps) == 0 && !r.DryRun {
		return nil
	}
	guard, err := newGuard(r.cfg, r.Outbox)
	if err != nil {
		return err
	}
	r.spooledOnly, r.damage = 0, nil
	err = guard.inBatches(func(visit func(event.Event) error) error {
		if !r.DryRun {
			visit = func(event.Event) error { return nil }
		}
		return r.ledger.EachSpooled(ctx, progress, visit, func(damage *store.SpoolDamage) { r.damage = cmp.Or(r.damage, damage) })
	}, func(records []*event.Record) error {
		records, err := guard.onlyCopiesNow(ctx, r.reader, records)
		r.spooledOnly += int64(len(records))
		return err
	})
	// Beside a running relay, blocks go because they have been published.
	if len(r.gaps) == 0 {
		r.damage = nil
	}
	if r.damage != nil {
		r.result.Inexact = append(r.result.Inexact, spoolDamaged(r.damage))
	}
	return err
}

func spoolDamaged(damage *store.SpoolDamage) Concession {
	return Concession{flagAllowMissing, damage.Error() + ". Those whose rows are gone are lost, and the others come after later events"}
}
