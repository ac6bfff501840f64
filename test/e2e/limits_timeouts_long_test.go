//go:build servers && long

package e2e

import (
	"testing"

	. "cdcrelay/test/rig"
)

// The quick tests run these with shortened timeouts. Here they run with the real ones, which the docs promise.
func TestRealTimeouts(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(t *testing.T, shortTimeouts bool){
		"a long outage parks nothing":            outageParksNothing,
		"a quiet Postgres link is kept":          replacesOnlyATerminatedWalsender,
		"the stream outlasts an outage of Kafka": keepsMemoryAndStreamThroughAnOutage,
		"a frozen instance is replaced":          replacesAFrozenInstance,
		"replay gives up on a silent Kafka":      replayGivesUpOnASilentKafka,
		"a missing topic has its time to appear": func(t *testing.T, shortTimeouts bool) {
			parksUnusableTopics(rigWithOrderTopic(t, Options{Kafka: startKafkaWithoutTopicCreation(t), ShortTimeouts: shortTimeouts}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, false)
		})
	}
}
