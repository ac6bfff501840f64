//go:build servers

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// wantNoKafka fails if a text, which is about a relay to RabbitMQ, names Kafka or its flag.
func wantNoKafka(t testing.TB, what, text string) {
	t.Helper()
	if line := regexp.MustCompile(`(?i).*(kafka|--brokers).*`).FindString(text); line != "" {
		t.Errorf("%s says: %s", what, line)
	}
}

func TestRabbitMQCommandsAndConsoleNeverSayKafka(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	say := func(args ...string) string {
		t.Helper()
		result := r.Run(args...)
		if result.Code > 1 {
			t.Errorf("%q exited with %d: %s", args, result.Code, result.Stderr)
		}
		wantNoKafka(t, strings.Join(args, " "), result.Stdout+result.Stderr)
		return result.Stdout
	}
	say("init")
	relay := r.StartRelay()
	published, parked := r.Insert("order", "a", `1`), r.Insert("order", "b", Incompressible(RabbitMQSizeLimit))
	r.WaitParked(1)
	r.WaitPublished(1)
	_, link := startConsole(r)
	look := func() string {
		var pages string
		for _, page := range []string{"", "letters", "event?id=" + published, "event?id=" + parked, "replay"} {
			pages += consoleWant(t, http.MethodGet, link+page, http.StatusOK)
		}
		wantNoKafka(t, "the console", pages)
		return pages
	}
	for _, args := range [][]string{
		{"doctor"}, {"status"}, {"verify"}, {"trace", published}, {"dlq", "list"}, {"dlq", "show", parked},
		{"replay", "--from", "earliest", "--dry-run"}, {"erase", "--key", "a", "--dry-run"},
	} {
		say(args...)
	}
	look()

	queues.Link.Refuse()
	r.Insert("order", "c", `1`)
	waitForCause(r, "rabbitmq", event.Unreachable)
	for what, text := range map[string]string{"status": say("status"), "doctor": say("doctor"), "the console": look()} {
		if !strings.Contains(text, "no RabbitMQ node answers") {
			t.Errorf("%s does not name the outage:\n%s", what, text)
		}
	}
	relay.Kill()
	wantNoKafka(t, "the log", relay.Stderr())
}

func TestRabbitMQRefusesByNameWhatItCannotOffer(t *testing.T) {
	t.Parallel()
	r, _ := NewWithRabbitMQ(t)
	r.MustRun("init")
	for command, mention := range map[string]string{
		"run --delivery exactly-once":           "--delivery: RabbitMQ cannot",
		"run --partition-column seq":            "--partition-column: RabbitMQ has no partitions",
		"run --brokers 127.0.0.1:1":             "one destination",
		"verify --kafka":                        "--kafka reads records back by their offsets",
		"replay --from earliest --only-missing": "--only-missing reads records back by their offsets",
	} {
		r.MustExit(2, []string{mention}, strings.Fields(command)...)
	}
}

func TestRabbitMQDoctorNamesWhatIsWrongAndPublishesNothing(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	r.MustRun("init")
	r.Insert("order", "a", Incompressible(RabbitMQSizeLimit))
	findings := r.DoctorFindings()
	r.WantFindingAmong(findings, "publishing", inspect.Passed, r.Topic("order"))
	r.WantFindingAmong(findings, "message-size", inspect.Warning, "too large")
	r.WantFinding("exchange", inspect.Failure, "topic_missing", "--exchange", "misspelt")

	queues.SetUser(r.Name, "guest", "^$")
	r.Env["CDCRELAY_RABBITMQ_URL"] = strings.Replace(r.Env["CDCRELAY_RABBITMQ_URL"], "guest", r.Name, 1)
	_, fix, _ := strings.Cut(r.WantFinding("publishing", inspect.Failure, "topic_denied").Fix, "run: rabbitmqctl ")
	if output, err := queues.Cluster.Nodes[0].Command("rabbitmqctl", strings.Fields(strings.ReplaceAll(fix, "'", ""))...).CombinedOutput(); err != nil {
		t.Fatalf("rabbitmqctl %s: %v\n%s", fix, err, output)
	}
	r.WantFinding("publishing", inspect.Passed, "")
	if sent := queues.Messages("order"); len(sent) > 0 {
		t.Errorf("doctor has published %d messages", len(sent))
	}
}
