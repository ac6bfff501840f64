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
	r.WantFinding("kafka", inspect.Failure, "speaks TLS")
	k.useSCRAM(r, kadm.ScramSha256)
	r.WantFinding("kafka", inspect.Failure, "", "--kafka-password-file", secretFile(t, "wrong"))
	r.Insert("order", "a", `1`)
	r.WantFinding("topics", inspect.Failure, "topic_denied")
	grantDocumented(r, "`run`, `recover`, `replay`", "Topic")
	r.WaitCheckPasses("topics")

	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.WantFinding("transactions", inspect.Failure, "may not read and write its ledger topic")
	grantDocumented(r, "Exactly-once", "Topic")
	grantDocumented(r, "Exactly-once, for `init` and [after a restore or an upgrade](exactly-once.md#copies-and-restores)", "Topic")
	r.MustExit(1, []string{"transactional id"}, "init")
	r.WantFinding("transactions", inspect.Failure, "transactional id")
	grantDocumented(r, "Exactly-once", "Transactional id")
	r.WaitCheckPasses("transactions")
}

func (k securedKafka) doctorAndStatusNameAMissingTopic(t *testing.T) {
	r := New(t, Options{Kafka: k.Kafka})
	r.MustRun("init")
	r.WantFinding("topics", inspect.Warning, "no topic matches")
	r.StartRelay()
	r.Insert("absent", "a", `1`)
	Eventually(t, "status names the topic", func() bool {
		wait := r.Status().WaitingFor
		return wait != nil && wait.For == "topic" && strings.Contains(wait.Fix, r.Topic("absent"))
	})
	if fix := r.WantFinding("topics", inspect.Failure, "does not make them").Fix; !strings.HasSuffix(fix, "--create --topic "+r.Topic("absent")) {
		t.Errorf("the fix is %q", fix)
	}
	r.CreateTopic("absent", 1, nil)
	r.WaitCheckPasses("topics")
	r.Complete()
	r.WaitStatus(inspect.Healthy, "")
}
