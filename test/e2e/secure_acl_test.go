//go:build servers

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	. "cdcrelay/test/rig"
)

// grantDocumented gives the rig's user the manual's ACLs for one purpose, on one kind of resource.
func grantDocumented(r *Rig, purpose, resource string) {
	r.T.Helper()
	grantDocumentedTo(r, r.Name, purpose, resource)
}

func grantDocumentedTo(r *Rig, user, purpose, resource string) {
	r.T.Helper()
	page, err := os.ReadFile("../../docs/connections.md")
	Must(r.T, err)
	row := regexp.MustCompile("(?m)^\\| " + regexp.QuoteMeta(purpose) + " \\| " + resource + " \\| `(.+)` \\| (.+) \\|$").FindStringSubmatch(string(page))
	if row == nil {
		r.T.Fatalf("the manual has no ACL on a %s for %s", resource, purpose)
	}
	acl, prefix := kadm.NewACLs(), strings.Replace(row[1], "outbox.event.", r.Topic(""), 1)
	if resource == "Topic" {
		acl.Topics(prefix)
	} else {
		acl.TransactionalIDs(prefix)
	}
	var operations []kadm.ACLOperation
	for name := range strings.SplitSeq(row[2], ", ") {
		var operation kadm.ACLOperation
		Must(r.T, operation.UnmarshalText([]byte(name)))
		operations = append(operations, operation)
	}
	grantACL(r, user, acl.Operations(operations...))
}

func relaysAndReplays(r *Rig) {
	r.T.Helper()
	relaysSome(r).Stop()
	r.Complete()
	r.MustExit(1, []string{"DescribeConfigs"}, "replay", "--from=earliest")
	grantDocumented(r, "`replay`, to check for compaction", "Topic")
	r.MustRun("replay", "--from=earliest")
	r.AllowDuplicates("a replay sends every event again")
	if replayed := r.Complete(); replayed != len(r.Outbox()) {
		r.T.Errorf("%d of %d events were replayed", replayed, len(r.Outbox()))
	}
}

func (k securedKafka) documentedACLsAtLeastOnce(t *testing.T) {
	r := k.rig(t, "LOGIN")
	k.useSCRAM(r, kadm.ScramSha256)
	grantDocumented(r, "`run`, `recover`, `replay`", "Topic")
	relaysAndReplays(r)

	r.MustExit(1, []string{"Not checked:", "Read and Describe"}, "verify", "--kafka")
	r.Name += "_auditor" // A principal that may not write.
	k.useSCRAM(r, kadm.ScramSha256)
	r.Name = strings.TrimSuffix(r.Name, "_auditor")
	grantDocumentedTo(r, r.Name+"_auditor", "`verify --kafka`, `replay --only-missing`", "Topic")
	r.MustExit(0, []string{"Kafka has every listed event."}, "verify", "--kafka")
}

func (k securedKafka) documentedACLsExactlyOnce(t *testing.T) {
	r := k.rig(t, "LOGIN")
	k.useSCRAM(r, kadm.ScramSha256)
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	grantDocumented(r, "`run`, `recover`, `replay`", "Topic")
	r.MustExit(1, []string{"did not make the ledger topic", "kafka-topics.sh"}, "init")
	refusedAtStart(r, "may not read and write its ledger topic", "Read and Write")

	grantDocumented(r, "Exactly-once", "Topic")
	grantDocumented(r, "Exactly-once, for `init` and [after a restore or an upgrade](exactly-once.md#copies-and-restores)", "Topic")
	r.MustExit(1, []string{"use the transactional id cdcrelay-"}, "init")
	refusedAtStart(r, "use the transactional id cdcrelay-", "Write on that transactional id")

	grantDocumented(r, "Exactly-once", "Transactional id")
	r.MustRun("init")
	relaysAndReplays(r)
}

func (k securedKafka) deniedTopicDrains(t *testing.T) {
	r := k.rigWith(t, "LOGIN", Options{ShortTimeouts: true})
	k.useSCRAM(r, kadm.ScramSha256)
	grantWrite(r, r.Name, "order")
	r.CreateTopic("denied", 1, nil)
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 3, AggregateType: "denied"})
	r.InsertMany(Load{Rows: 5})
	r.Delivered(r.Outbox()[3:])
	Eventually(t, "the denied events are parked", func() bool {
		return Value[bool](r, `SELECT count(*) = 3 AND bool_or(cause = 'topic_denied') FROM cdcrelay.dead_letters`)
	})
	relay.WaitStderr("grant its principal Write")

	grantWrite(r, r.Name, "denied")
	r.Complete()
	Eventually(t, "no dead letter is left", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`) == 0 })
}
