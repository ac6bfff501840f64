package inspect

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// dialLimit is long enough to give up on two silent brokers, and still get an answer from a third.
const dialLimit = 12 * time.Second

// dialResult is the outcome of connecting to the destination. It has neither a cluster nor an error if no brokers are set.
type dialResult struct {
	cluster publish.Cluster
	err     error
}

func dialDestination(ctx context.Context, cfg config.Config, log *slog.Logger, clusterID string) dialResult {
	if !cfg.HasBrokers() {
		return dialResult{}
	}
	if err := cfg.RequireBrokers(); err != nil {
		return dialResult{err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	// A refused login is named, even in a console that was let in before.
	cluster, err := cfg.Destination().Dial(ctx, publish.Access{Log: log, ClusterID: clusterID, StrictLogin: true})
	if err != nil && problem.KindOf(err) == 0 {
		traits, cause := cfg.Destination().Traits(), err.Error()
		if ctx.Err() != nil {
			cause = fmt.Sprintf("no %s broker answers within %s", traits.Name, dialLimit)
		}
		err = problem.New(problem.Setup, "%s", cause).WithFix("start %s, open the way to it, or correct %s", traits.Name, traits.Setting)
	}
	return dialResult{cluster, err}
}

func (d *doctor) checkDestination(ctx context.Context, dialled dialResult) {
	// It was dialled before the head was read. If it is not the head's cluster, dialling with that id gives the proper error.
	if dialled.cluster != nil && d.Head != nil && d.Head.ClusterID != "" && d.Head.ClusterID != dialled.cluster.ID() {
		dialled.cluster.Close()
		dialled = dialDestination(ctx, d.cfg, d.log, d.Head.ClusterID)
	}
	traits := d.cfg.Destination().Traits()
	d.check = traits.Label()
	if dialled.err != nil {
		d.fail(dialled.err)
		d.note(Skipped, "nothing else in "+traits.Name+" was checked", "")
		return
	}
	if dialled.cluster == nil {
		d.note(Skipped, traits.Name+" was not checked, because no brokers are set", "pass "+traits.Setting)
		return
	}
	defer dialled.cluster.Close()
	d.note(Passed, "the cluster "+dialled.cluster.ID()+" lets the relay in", "")
	dialled.cluster.Examine(ctx, d.workload(), examiner{d})
}

func (d *doctor) workload() publish.Workload {
	routing := d.cfg.Routing
	pattern := routing.TopicPattern()
	if constant, whole := pattern.LiteralPrefix(); whole && constant == routing.Topic {
		d.needTopic(constant)
	}
	workload := publish.Workload{
		Template: routing.Topic, Possible: pattern, Needs: d.needs, Keyless: routing.KeyColumn == "", ExactlyOnce: d.cfg.ExactlyOnce,
		Own: routing.OwnTopics(d.cfg.AllowTopics, slices.AppendSeq(d.published, maps.Keys(d.needs))...),
	}
	if d.Head != nil {
		workload.TransactionsID = d.Head.TransactionsID
	}
	return workload
}

// examiner makes a doctor a publish.Examiner.
type examiner struct{ *doctor }

func (e examiner) Run(ctx context.Context, name string, check func(context.Context) (string, error)) bool {
	return e.run(ctx, name, check)
}

func (e examiner) Note(severity Severity, what, fix string) { e.note(severity, what, fix) }

func (e examiner) Fail(err error) { e.fail(err) }
