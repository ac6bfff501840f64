package replay

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// scriptedPublisher gives its reports one after another, and then falls silent.
type scriptedPublisher struct {
	publish.Publisher
	replies chan publish.Reply
}

type scriptedReply publish.Report

func (scriptedReply) IsReply() {}

func (scriptedPublisher) Enqueue(*event.Record)           {}
func (scriptedPublisher) Send()                           {}
func (p scriptedPublisher) Replies() <-chan publish.Reply { return p.replies }

func (scriptedPublisher) Handle(reply publish.Reply) (publish.Report, error) {
	return publish.Report(reply.(scriptedReply)), nil
}

func TestSilenceIsExplainedByWhatBlocksTheBrokerNow(t *testing.T) {
	records := []*event.Record{{ID: "1"}, {ID: "2"}}
	blocked := func(by string, certainty publish.Certainty) scriptedReply {
		return scriptedReply{Blockage: &publish.Blockage{Obstacle: event.Obstacle{Detail: by, Fix: "mend " + by}, Certainty: certainty}}
	}
	for fix, script := range map[string][]scriptedReply{
		"mend a full queue":                 {blocked("a hang-up", publish.Possible), blocked("a full queue", publish.Likely), blocked("a hang-up", publish.Possible)},
		"wait until it takes records again": {blocked("an alarm", publish.Certain), {Acknowledged: records[:1]}},
	} {
		synctest.Test(t, func(t *testing.T) {
			publisher, batches := scriptedPublisher{replies: make(chan publish.Reply)}, make(chan batch, 1)
			batches <- batch{records: records}
			go func() {
				for _, reply := range script {
					time.Sleep(time.Millisecond)
					publisher.replies <- reply
				}
			}()
			s := &sender{
				publisher: publisher, broker: "RabbitMQ", budget: checkpoint.NewBudget(budgetBytes),
				pending: map[*event.Record]struct{}{}, onAcknowledged: func([]*event.Record) error { return nil },
			}
			got := problem.From(s.run(t.Context(), batches), "")
			if cause, blamed := strings.CutPrefix(fix, "mend "); got.Fix != fix || blamed && !strings.HasSuffix(got.Cause, cause) {
				t.Errorf("the replay ends with %q and the fix %q, want the fix %q", got.Cause, got.Fix, fix)
			}
		})
	}
}
