package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
)

// listedInResult bounds Result.Omitted. The log lists the others.
const listedInResult = 100

// countUnsendable counts the range's events that have no line to walk: those that were never published, and the holes.
func (r *replay) countUnsendable(ctx context.Context, result *Result) (err error) {
	var keys [][]byte
	for _, key := range r.Keys {
		keys = append(keys, []byte(key))
	}
	if result.Parked, err = r.snapshot.CountParked(ctx, r.selected, keys); err != nil {
		return err
	}
	if result.Discarded, err = r.snapshot.CountWithOutcome(ctx, r.selected, event.Discarded); err != nil {
		return err
	}
	if result.Erased, err = r.snapshot.CountWithOutcome(ctx, r.selected, event.Erased); err != nil {
		return err
	}
	result.Unnamed, err = r.snapshot.CountHoles(ctx, r.selected)
	result.Missing = result.Unnamed
	return err
}

// checkLine rebuilds one event's record, counts it, and stages it for sending. row is nil if there is none.
func (r *replay) checkLine(ctx context.Context, l line, row *event.Event, archived bool) error {
	record, flaw, err := r.rebuild(l, row, archived)
	if err != nil {
		return err
	}
	if record != nil && record.Subject != "" && r.hasKey(record) {
		if err := r.encode(ctx, record); err != nil {
			return err
		}
		if record.Fault != nil {
			r.log.Warn("an event cannot be encoded", "id", l.ID, "cause", record.Fault.Cause, "detail", record.Fault.Detail)
			record, flaw = nil, Unroutable
		}
	}
	// A flaw counts whatever the key filter says, since the key may be what has changed.
	if flaw != "" {
		r.countFlawed(Flawed{ID: l.ID, Position: r.format(l.Position), Topic: l.Topic, Reason: flaw})
	}
	if record == nil || !r.hasKey(record) {
		return nil
	}
	if r.Into != "" {
		record.Topic = r.Into
	}
	r.result.Events++
	r.result.Topics[record.Topic]++
	if archived {
		r.result.Archived++
	}
	if r.DryRun || r.refusesMissing() || r.refusesChanged() {
		return nil
	}
	return r.staged.add(record)
}

// encode gives a record the value that the relay would send today. That may be under a newer schema version than it once had.
func (r *replay) encode(ctx context.Context, record *event.Record) error {
	if r.cfg.Registry == nil {
		return problem.New(problem.Usage, "nothing was sent, because the event %s was published through a schema registry", record.ID).
			WithFix("pass --value-format registry and --registry-url")
	}
	if r.schemas == nil {
		r.schemas = r.cfg.Registry.NewReader()
	}
	return r.schemas.Encode(ctx, record)
}

func (r *replay) refusesMissing() bool { return r.result.Missing > 0 && !r.AllowMissing }

func (r *replay) refusesChanged() bool { return r.result.Changed > 0 && !r.AllowChanged }

func (r *replay) countFlawed(flawed Flawed) {
	result := r.result
	if flawed.Reason == Changed {
		if result.Changed++; result.Changed == 1 {
			r.firstChanged = flawed
		}
		return
	}
	result.Missing++
	if len(result.Omitted) < listedInResult {
		result.Omitted = append(result.Omitted, flawed)
	} else if r.AllowMissing {
		r.log.Warn("event left out", "id", flawed.ID, "position", flawed.Position, "topic", flawed.Topic, "reason", flawed.Reason)
	}
}

// checkRange refuses a range that the ledger does not list in full.
func (r *replay) checkRange(result *Result) error {
	switch {
	case r.AllowMissing:
		return nil
	case result.Pruned:
		return r.refuse("cleanup has removed events since --from %s", result.From).
			WithFix("start within that range, or pass --allow-missing to send what is still there")
	case result.Undelivered > 0:
		return r.refuse("the relay has yet to deliver %s, which may lie before --to %s", display.Count(result.Undelivered, "event", "events"), result.To).
			WithFix("let `cdcrelay run` catch up, or leave --to out to end where the ledger does, or pass --allow-missing")
	}
	return nil
}

// checkOnlyTopics refuses a filter for a topic that the relay knows nothing of. The replay would send nothing, and not say why.
func (r *replay) checkOnlyTopics(ctx context.Context) error {
	if len(r.Topics) == 0 {
		return nil
	}
	known, err := r.snapshot.KnownTopics(ctx)
	if err != nil {
		return err
	}
	for _, topic := range r.Topics {
		if slices.Contains(known, topic) {
			continue
		}
		fix := "leave --only-topic out and pass --dry-run, which lists the range's topics"
		if r.FromForm {
			fix = "leave Topics empty and check again, which lists the range's topics"
		}
		if near := config.NearMiss(topic, known); near != "" {
			fix = fmt.Sprintf("did you mean %s? Or %s", near, fix)
		}
		return problem.New(problem.Setup, "nothing was sent, because the ledger lists no event at all for the topic %s", topic).WithFix("%s", fix)
	}
	return nil
}

// checkRows refuses missing and changed rows, unless flags allow them. It names all the flags at once, because each try
// reads the range.
func (r *replay) checkRows() error {
	var causes, fixes []string
	if r.refusesMissing() {
		example := "the rows were deleted, and their ids have left the ledger"
		if len(r.result.Omitted) > 0 {
			example = fmt.Sprintf("the first is %s, %s", r.result.Omitted[0].ID, r.result.Omitted[0].Reason)
		}
		causes = append(causes, fmt.Sprintf("%s no valid record (%s)",
			display.Count(r.result.Missing, "event has lost its row or gives", "events have lost their rows or give"), example))
		fixes = append(fixes, "pass --allow-missing to send the others")
	}
	if r.refusesChanged() {
		why, fix := "their rows have changed since, or the routing settings of that time were not recorded", "pass --allow-changed to send them as they are and as they route today"
		if r.onlyToday {
			why, fix = "--topic is one of the routing settings, and the relay never ran with this one",
				"to send only some events use --only-topic, and to send them elsewhere use --into; or "+fix
		}
		causes = append(causes, fmt.Sprintf("%s would differ from what was published (the first is %s): %s",
			display.Count(r.result.Changed, "event", "events"), r.firstChanged.ID, why))
		fixes = append(fixes, fix)
	}
	if len(causes) == 0 {
		return nil
	}
	return problem.New(problem.Setup, "nothing was sent, because %s. From what is left, %s can be replayed",
		strings.Join(causes, "; and "), display.Count(r.result.Events, "event", "events")).
		WithFix("%s", strings.Join(fixes, "; and "))
}

// checkTopics refuses topics that take no events, or in which old values could replace newer ones.
func (r *replay) checkTopics(ctx context.Context) error {
	cluster, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	risks, err := cluster.CheckReplay(ctx, slices.Sorted(maps.Keys(r.result.Topics)), r.Into != "")
	if fault, refused := errors.AsType[*event.Fault](err); refused {
		return problem.New(problem.Setup, "nothing was sent: %s", fault.Detail)
	} else if err != nil {
		return err
	}
	return acceptRisks(risks, r.Options)
}

func acceptRisks(risks []string, options Options) error {
	if len(risks) == 0 || options.Force {
		return nil
	}
	fix := "replay --into another topic, or pass --force"
	switch {
	case options.OnlyMissing:
		fix = "pass --force if no key of the lost events has a newer value in the topic, or if its consumers can tell the older from the newer"
	case options.FromForm:
		fix = "name another topic under Send into, or tick the box for a compacted topic"
	}
	return problem.New(problem.Setup, "nothing was sent, because replayed old values could replace newer ones for good: %s", strings.Join(risks, "; ")).
		WithFix("%s", fix)
}
