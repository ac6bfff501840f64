//go:build servers

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

func (k securedKafka) doctorNamesLoginsAndACLs(t *testing.T) {
	r := k.rig(t, "LOGIN")
	wantFinding(r, "kafka", inspect.Failure, "speaks TLS")
	k.useSCRAM(r, kadm.ScramSha256)
	wantFinding(r, "kafka", inspect.Failure, "", "--kafka-password-file", secretFile(t, "wrong"))
	r.Insert("order", "a", `1`)
	wantFinding(r, "topics", inspect.Failure, "topic_denied")
	grantDocumented(r, "`run`, `recover`, `replay`", "Topic")
	waitCheckPasses(r, "topics")

	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	wantFinding(r, "transactions", inspect.Failure, "may not read and write its ledger topic")
	grantDocumented(r, "Exactly-once", "Topic")
	grantDocumented(r, "Exactly-once, `init` only", "Topic")
	r.MustExit(1, []string{"transactional id"}, "init")
	wantFinding(r, "transactions", inspect.Failure, "transactional id")
	grantDocumented(r, "Exactly-once", "Transactional id")
	waitCheckPasses(r, "transactions")
}

func (k securedKafka) doctorAndStatusNameAMissingTopic(t *testing.T) {
	r := New(t, Options{Kafka: k.Kafka})
	r.MustRun("init")
	wantFinding(r, "topics", inspect.Warning, "no topic matches")
	r.StartRelay()
	r.Insert("absent", "a", `1`)
	Eventually(t, "status names the topic", func() bool {
		wait := statusNow(r).WaitingFor
		return wait != nil && wait.For == "topic" && strings.Contains(wait.Fix, r.Topic("absent"))
	})
	if fix := wantFinding(r, "topics", inspect.Failure, "does not make them").Fix; !strings.HasSuffix(fix, "--create --topic "+r.Topic("absent")) {
		t.Errorf("the fix is %q", fix)
	}
	r.CreateTopic("absent", 1, nil)
	waitCheckPasses(r, "topics")
	r.Complete()
	waitStatus(r, inspect.Healthy, "")
}
