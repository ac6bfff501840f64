package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish/kafka"
)

// listedInResult bounds Result.Omitted. The log lists the others.
const listedInResult = 100

// check goes through all that would be sent, and fills in the result's counts.
func (r *replay) check(ctx context.Context) (err error) {
	var keys [][]byte
	for _, key := range r.Keys {
		keys = append(keys, []byte(key))
	}
	if r.result.Parked, err = r.snapshot.CountParked(ctx, r.selected, keys); err != nil {
		return err
	}
	if r.result.Discarded, err = r.snapshot.CountDiscarded(ctx, r.selected); err != nil {
		return err
	}
	if r.result.Missing, err = r.snapshot.CountHoles(ctx, r.selected); err != nil {
		return err
	}
	var lowest []event.Position
	err = r.snapshot.EachPublished(ctx, r.selected, func(receipts []event.Receipt) error {
		lowest = append(lowest, slices.MinFunc(positionsOf(receipts), event.Position.Compare))
		r.Checked(len(receipts))
		return r.rebuild(ctx, receipts, func(_ int, s step) error {
			r.count(s)
			return nil
		})
	})
	r.chunkFloors = floors(lowest, endOfTime)
	return err
}

func (r *replay) count(s step) {
	result := r.result
	if s.record != nil {
		result.Events++
		result.Topics[s.record.Topic]++
	}
	if s.flaw == "" {
		return
	}
	flawed := Flawed{ID: s.receipt.ID, Position: r.format(s.receipt.Position), Topic: s.receipt.Topic, Reason: s.flaw}
	if s.flaw == Changed {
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
func (r *replay) checkRange() error {
	switch {
	case r.AllowMissing:
		return nil
	case r.result.Pruned:
		return r.refuse("cleanup has removed events since --from %s", r.result.From).
			WithFix("start within that range, or pass --allow-missing to send what is still there")
	case r.result.Undelivered > 0:
		return r.refuse("the relay has yet to deliver %d events, which may lie before --to %s", r.result.Undelivered, r.result.To).
			WithFix("let `cdcrelay run` catch up, or leave --to out to end where the ledger does, or pass --allow-missing")
	}
	return nil
}

// checkRows refuses missing and changed rows, unless flags allow them. It names all the flags at once, because each try
// reads the range.
func (r *replay) checkRows() error {
	var causes, fixes []string
	if r.result.Missing > 0 && !r.AllowMissing {
		example := "the rows were deleted, and their ids have left the ledger"
		if len(r.result.Omitted) > 0 {
			example = fmt.Sprintf("the first is %s, %s", r.result.Omitted[0].ID, r.result.Omitted[0].Reason)
		}
		causes = append(causes, fmt.Sprintf("%d events have lost their rows or give no valid record (%s)", r.result.Missing, example))
		fixes = append(fixes, "pass --allow-missing to send the others")
	}
	if r.result.Changed > 0 && !r.AllowChanged {
		why, fix := "their rows or the routing settings have changed since", "pass --allow-changed to send them as they are and as they route today"
		if r.routingChanged {
			why, fix = "these routing settings are not those that the relay last ran with", "use the relay's settings (the filter is --only-topic, not --topic), or "+fix
		}
		causes = append(causes, fmt.Sprintf("%d events would differ from what was published (the first is %s): %s", r.result.Changed, r.firstChanged.ID, why))
		fixes = append(fixes, fix)
	}
	if len(causes) == 0 {
		return nil
	}
	return problem.New(problem.Setup, "nothing was sent, because %s. From what is left, %d events can be replayed", strings.Join(causes, "; and "), r.result.Events).
		WithFix("%s", strings.Join(fixes, "; and "))
}

// checkTopics refuses topics that are unavailable or compacted. A missing one is accepted, since the broker may create it
// on first use.
func (r *replay) checkTopics(ctx context.Context) error {
	cluster, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	topics, err := cluster.Topics(ctx, slices.Sorted(maps.Keys(r.result.Topics)))
	if err != nil {
		return err
	}
	return checkDestinations(topics, r.Force)
}

func checkDestinations(topics []kafka.TopicInfo, force bool) error {
	var risks []string
	for _, topic := range topics {
		switch {
		case topic.Fault != nil && topic.Fault.Cause != event.TopicMissing:
			return problem.New(problem.Setup, "nothing was sent: %s", topic.Fault.Detail)
		case !topic.Exists:
		case topic.Config == nil:
			risks = append(risks, "Kafka does not say whether "+topic.Name+" is compacted (that takes the DescribeConfigs ACL)")
		case strings.Contains(topic.Config.CleanupPolicy, "compact"):
			risks = append(risks, topic.Name+" is compacted")
		}
	}
	if len(risks) == 0 || force {
		return nil
	}
	return problem.New(problem.Setup, "nothing was sent, because replayed old values could replace newer ones for good: %s", strings.Join(risks, "; ")).
		WithFix("replay --into another topic, or pass --force")
}
