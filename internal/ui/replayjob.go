package ui

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/replay"
)

// confirmLimit is how long a checked replay waits for its confirmation. It keeps a copy of its records meanwhile, and what
// it has checked grows old.
const confirmLimit = 5 * time.Minute

// replayStage is how far a replay has come. It only ever moves down this list, though it may skip stages.
type replayStage string

const (
	replayChecking replayStage = "checking"
	replayAsking   replayStage = "asking"
	replaySending  replayStage = "sending"
	replayEnded    replayStage = "ended"
)

// replayState is what a replay's page shows.
type replayState struct {
	ID    string
	Form  replayForm
	Stage replayStage
	// Checked and Sent count the events that each pass has been through.
	Checked, Sent int64
	// Result is nil until the check is through. Its Sent and Resume are set only once the replay has ended.
	Result *replay.Result
	// Confirmed is set if sending began, and Cancelled if somebody asked the replay to stop.
	Confirmed, Cancelled bool
	// Failure says why the replay ended before it had sent everything.
	Failure *problem.Error
}

// replayJob is one call of replay.Run, which waits between its check and its sending for the operator to confirm. So the
// events that are sent are exactly those that the page counted, and confirming twice cannot send them twice.
type replayJob struct {
	id      string
	options replay.Options
	cancel  context.CancelFunc
	// confirmed is closed by the operator's confirmation. checked is closed when the check is through or has failed, and
	// ended when replay.Run has returned.
	confirmed, checked, ended chan struct{}

	mu    sync.Mutex // guards state
	state replayState
}

func newReplayJob(id string, form replayForm, options replay.Options) *replayJob {
	return &replayJob{
		id: id, options: options, state: replayState{ID: id, Form: form, Stage: replayChecking},
		confirmed: make(chan struct{}), checked: make(chan struct{}), ended: make(chan struct{}),
	}
}

func (j *replayJob) update(change func(*replayState)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	before := j.state.Stage
	change(&j.state)
	if before == replayChecking && j.state.Stage != replayChecking {
		close(j.checked)
	}
}

func (j *replayJob) current() replayState {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

func (j *replayJob) run(ctx context.Context, cfg config.Config, log *slog.Logger) {
	defer close(j.ended)
	defer j.cancel()
	options := j.options
	options.Checked = func(events int) { j.update(func(s *replayState) { s.Checked += int64(events) }) }
	options.Sent = func(events int) { j.update(func(s *replayState) { s.Sent += int64(events) }) }
	options.Approve = func(plan *replay.Result) error {
		err := j.awaitConfirmation(ctx, *plan)
		if err == nil {
			log.Info("replay started", "from", plan.From, "to", plan.To, "events", plan.Events)
		}
		return err
	}
	result, err := replay.Run(ctx, cfg, log, options)
	if result != nil && result.Run != "" {
		// If the console is being stopped, only this line says where to resume.
		log.Info("replay ended", "run", result.Run, "sent", result.Sent, "events", result.Events, "resume_from", result.Resume)
	}
	j.update(func(s *replayState) {
		s.Stage, s.Result = replayEnded, result
		if err != nil {
			s.Failure = problem.From(err, "check that Postgres and the broker are up, and check the range again")
		}
	})
}

// awaitConfirmation takes a copy of the plan, because replay.Run goes on to change its own.
func (j *replayJob) awaitConfirmation(ctx context.Context, plan replay.Result) error {
	j.update(func(s *replayState) { s.Stage, s.Result = replayAsking, &plan })
	select {
	case <-j.confirmed:
		return nil
	case <-ctx.Done():
		return errors.New("the replay was cancelled")
	case <-time.After(confirmLimit):
		return problem.New(problem.Setup, "the check has expired, because it was not confirmed in time").WithFix("check the range again")
	}
}

// confirm lets a replay that is waiting for that begin to send. At any other stage it does nothing.
func (j *replayJob) confirm() {
	j.update(func(s *replayState) {
		if s.Stage == replayAsking && !s.Cancelled {
			s.Stage, s.Confirmed = replaySending, true
			close(j.confirmed)
		}
	})
}

func (j *replayJob) stop() {
	j.update(func(s *replayState) { s.Cancelled = s.Cancelled || s.Stage != replayEnded })
	j.cancel()
}

// replays holds a relay's latest replays, oldest first. Only the last of them can be under way.
type replays struct {
	// launch sets a job's cancel, and runs it in the background.
	launch func(*replayJob)

	mu   sync.Mutex // guards kept, and keeps a confirmation and a start apart
	kept []*replayJob
}

// start begins the job's check, in place of any replay that has not been confirmed. It refuses while one is sending.
func (r *replays) start(job *replayJob) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.kept) > 0 {
		last := r.kept[len(r.kept)-1]
		if last.current().Stage == replaySending {
			return problem.New(problem.Setup, "another replay is still sending").WithFix("wait for it to finish, or cancel it")
		}
		last.stop()
	}
	r.launch(job)
	if r.kept = append(r.kept, job); len(r.kept) > requestsKept {
		r.kept = slices.Delete(r.kept, 0, 1)
	}
	return nil
}

func (r *replays) confirm(job *replayJob) {
	r.mu.Lock()
	defer r.mu.Unlock()
	job.confirm()
}

func (r *replays) find(id string) (*replayJob, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at := slices.IndexFunc(r.kept, func(job *replayJob) bool { return job.id == id }); at >= 0 {
		return r.kept[at], nil
	}
	return nil, problem.New(problem.Usage, "the console no longer remembers this replay").WithFix("its log has a line for each replay that sent events")
}

// confirmedStates returns the replays that were confirmed, newest first.
func (r *replays) confirmedStates() (states []replayState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, job := range slices.Backward(r.kept) {
		if state := job.current(); state.Confirmed {
			states = append(states, state)
		}
	}
	return states
}
