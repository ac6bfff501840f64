package ui

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// stepWait is how long an action waits for its effect, so that a quick one needs no refresh of the page that it leads to.
const stepWait = 2 * time.Second

type replayFormPage struct {
	Form replayForm
	// Refusal says why the form was not accepted.
	Refusal *problem.Error
	// Available is nil if there is nothing to replay.
	Available *store.Replayable
	Earlier   []replayState
}

func (c *console) showReplayForm(w http.ResponseWriter, r *http.Request) error {
	// A console without brokers says so before somebody fills the form in.
	return c.renderReplayForm(w, r, http.StatusOK, c.cfg.RequireBrokers())
}

func (c *console) renderReplayForm(w http.ResponseWriter, r *http.Request, status int, refusal error) error {
	page := replayFormPage{Form: replayFormOf(r.Form), Earlier: c.replays.confirmedStates()}
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) error {
		head, err := preflight.RequireHead(ctx, ledger, c.cfg)
		if err == nil {
			page.Available, err = ledger.Replayable(ctx, head)
		}
		return err
	})
	if err != nil {
		return err
	}
	if refusal != nil {
		page.Refusal = asProblem(refusal)
	}
	c.render(w, status, "replay", "Replay", page)
	return nil
}

// checkReplay starts the check of a range. Nothing is sent before confirmReplay.
func (c *console) checkReplay(w http.ResponseWriter, r *http.Request) error {
	form := replayFormOf(r.Form)
	options, err := form.options()
	job := newReplayJob(rand.Text(), form, options)
	if err == nil {
		err = c.replays.start(job)
	}
	if err != nil {
		return c.renderReplayForm(w, r, statusOf(err), err)
	}
	redirectToReplay(w, r, job, job.checked)
	return nil
}

func (c *console) confirmReplay(w http.ResponseWriter, r *http.Request) error {
	job, err := c.replays.find(r.FormValue("id"))
	if err == nil {
		c.replays.confirm(job)
		redirectToReplay(w, r, job, job.checked)
	}
	return err
}

func (c *console) cancelReplay(w http.ResponseWriter, r *http.Request) error {
	job, err := c.replays.find(r.FormValue("id"))
	if err == nil {
		job.stop()
		redirectToReplay(w, r, job, job.ended)
	}
	return err
}

// redirectToReplay leads to the job's page, so that a reload repeats no action. It first waits a little for ready to be closed.
func redirectToReplay(w http.ResponseWriter, r *http.Request, job *replayJob, ready <-chan struct{}) {
	select {
	case <-ready:
	case <-time.After(stepWait):
	case <-r.Context().Done():
	}
	http.Redirect(w, r, "replay-run?id="+job.id, http.StatusSeeOther)
}

func (c *console) showReplay(w http.ResponseWriter, r *http.Request) error {
	job, err := c.replays.find(r.FormValue("id"))
	if err == nil {
		c.render(w, http.StatusOK, "replayrun", "Replay", job.current())
	}
	return err
}
