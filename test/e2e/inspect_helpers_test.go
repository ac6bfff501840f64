//go:build servers

package e2e

import (
	"regexp"
	"strings"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// seeFixAndPass takes a rig in which the check's subject is broken.
func seeFixAndPass(r *Rig, check string, severity inspect.Severity, mention string, flags ...string) {
	r.T.Helper()
	r.ApplyPrintedFix(r.WantFinding(check, severity, mention, flags...).Fix, flags...)
	r.WaitCheckPasses(check, flags...)
}

// applyPrintedTopicConfig does what the printed kafka-configs.sh would, without a JVM.
func applyPrintedTopicConfig(r *Rig, fix string) {
	r.T.Helper()
	parts := regexp.MustCompile(`kafka-configs.sh --bootstrap-server \S+ --alter --topic (\S+) --add-config (\S+)=(\S+)$`).FindStringSubmatch(fix)
	if parts == nil {
		r.T.Fatalf("the fix sets no topic's config: %s", fix)
	}
	r.SetTopicConfig(strings.TrimPrefix(parts[1], r.Topic("")), parts[2], parts[3])
}
