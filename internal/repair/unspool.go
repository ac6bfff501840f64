package repair

import (
	"context"

	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// publishSpool is a recovery's first step. The spool's events committed before any that the gap can hold, and their
// positions are those of the server's history before any restore, which the next step may leave behind.
func (r *recovery) publishSpool(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil || box.Head.Progress.Spool.Events == 0 {
		return err
	}
	job := pipeline.Job{Mode: pipeline.Unspool, Source: func(context.Context, *pipeline.Feed) error { return nil }}
	if r.AllowMissing {
		job.OnSpoolDamage = func(damage *store.SpoolDamage) {
			r.log.Warn("going on without some spooled events; those whose rows remain are published from the outbox", "cause", damage.Error())
			r.result.Inexact = append(r.result.Inexact, spoolDamaged(damage))
		}
	}
	if err := r.publish(ctx, box, job); err != nil {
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

func spoolDamaged(damage *store.SpoolDamage) Concession {
	return Concession{flagAllowMissing, damage.Error() + ". Those whose rows are gone are lost, and the others come after later events"}
}
