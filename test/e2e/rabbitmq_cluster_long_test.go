//go:build servers && long

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func startRabbitMQ(t *testing.T, nodes int) *stack.RabbitMQ {
	t.Helper()
	cluster, err := stack.StartRabbitMQ(stack.RabbitMQOptions{Nodes: nodes})
	Must(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func TestRabbitMQTakesWhatTheManualDeclares(t *testing.T) {
	t.Parallel()
	cluster := startRabbitMQ(t, 1)
	page, err := os.ReadFile("../../docs/rabbitmq.md")
	Must(t, err)
	definitions := secretFile(t, string(regexp.MustCompile("(?s)```json\n(.*?)```").FindSubmatch(page)[1]))
	for _, line := range regexp.MustCompile(`(?m)^rabbitmqctl (.*)`).FindAllStringSubmatch(string(page), -1) {
		args := strings.Fields(strings.NewReplacer("definitions.json", definitions, "'", "").Replace(line[1]))
		// The import goes on in the background, so the next command may not find its virtual host at once.
		Eventually(t, line[0], func() bool { return cluster.Nodes[0].Command("rabbitmqctl", args...).Run() == nil })
	}
	r := New(t, Options{})
	r.Env = map[string]string{
		"CDCRELAY_DATABASE_URL": r.Env["CDCRELAY_DATABASE_URL"],
		"CDCRELAY_RABBITMQ_URL": "amqp://relay:secret@" + cluster.Addrs()[0] + "/shop", "CDCRELAY_EXCHANGE": "events",
	}
	r.WantFinding("exchange", inspect.Passed, "events")
	r.PublishHistory()
	listed, err := cluster.Nodes[0].Command("rabbitmqctl", "list_queues", "-p", "shop", "name", "type").CombinedOutput()
	if err != nil || !strings.Contains(string(listed), "billing\tquorum") {
		t.Errorf("the queues are %s (%v)", listed, err)
	}
}

func TestRabbitMQClusterOutlastsAnAlarmAndTheRelaysNode(t *testing.T) {
	t.Parallel()
	cluster := startRabbitMQ(t, 3)
	r := New(t, Options{})
	queues := r.UseRabbitMQ(cluster)
	r.Env["CDCRELAY_RABBITMQ_URL"] = queues.URL(strings.Join(cluster.Addrs(), ","))
	r.MustRun("init")
	relay := r.StartRelay()
	writer := r.StartSteadyWriter("order", 20)
	writer.WaitFlowing(r)

	// An alarm on any node blocks the publishers of all.
	Must(t, cluster.Nodes[2].SetAlarm(true))
	waitForCause(r, "rabbitmq", event.Alarm)
	r.WantFinding("publishing", inspect.Failure, "blocks publishers")
	Must(t, cluster.Nodes[2].SetAlarm(false))
	writer.WaitFlowing(r)

	r.AllowDuplicates("a node was killed")
	cluster.Nodes[0].Kill()
	relay.WaitLog("connected to RabbitMQ again")
	writer.WaitFlowing(r)
	writer.Stop()
	Must(t, cluster.Nodes[0].Start())
	r.WaitPublished(len(r.Outbox()))
	queues.Complete()
	if parked := r.Parked(); parked > 0 {
		t.Errorf("%d events are parked", parked)
	}
}
