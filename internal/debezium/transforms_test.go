package debezium

import (
	"strings"
	"testing"
)

// topicPredicate defines the predicate "is".
func topicPredicate(pattern string) string {
	return "predicates=is\npredicates.is.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches\npredicates.is.pattern=" + pattern + "\n"
}

func TestOtherTransformationsAreJudgedByWhatTheyDoToTheOutbox(t *testing.T) {
	const (
		before, after = "transforms=x,outbox\n", "transforms=outbox,x\n"
		rename        = "+type=org.apache.kafka.connect.transforms.RegexRouter\n+regex=(.*)[.]events\n+replacement=all.$1\n"
		filter        = "+type=org.apache.kafka.connect.transforms.Filter\n+predicate=is\n"
		tombstones    = "predicates=is\npredicates.is.type=org.apache.kafka.connect.transforms.predicates.RecordIsTombstone\n"
		unwrap        = "+type=io.debezium.transforms.ExtractNewRecordState\n"
		unchanged     = "topic: '{aggregatetype}.events'\nid-column"
		renamed       = "topic: '{aggregatetype}.events'\ntopic-regex: (.*)[.]events\ntopic-replacement: all.${1}\n"
		refused       = "cannot import transforms.x.type ("
	)
	for lines, want := range map[string]string{
		after + rename: renamed,
		after + rename + ">route.topic.regex=(.*)\n>route.topic.replacement=$1.events": renamed,
		after + rename + ">route.topic.regex=(?<routedByValue>.*)Event":                refused,
		after + rename + "+regex=(?!a).*":                                              "transforms.x.regex (",
		after + rename + "+predicate=is\n" + topicPredicate("a.*"):                     refused,
		before + rename + "+predicate=is\n" + topicPredicate("other"):                  refused,

		before + filter + tombstones:                                               unchanged,
		before + filter + tombstones + "+negate=true":                              refused,
		after + filter + tombstones:                                                refused,
		after + filter + topicPredicate("__debezium-heartbeat.*"):                  unchanged,
		after + filter + topicPredicate("__debezium-heartbeat.*") + "+negate=true": refused,
		after + filter + topicPredicate("shop.public.orders"):                      unchanged,
		after + filter + topicPredicate("audit.*"):                                 refused,
		// The unescaped dot also matches the hyphen.
		after + filter + topicPredicate("order.events") + ">route.topic.replacement=${routedByValue}-events": refused,

		after + "+type=" + eventRouter + "\n+predicate=is\n" + topicPredicate("shop.public.other"):       "keep one outbox router",
		before + "+type=io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent": "pg_logical_emit_message",

		before + unwrap + "+predicate=is\n+negate=true\n" + topicPredicate(".*outbox"): unchanged,
		before + unwrap + "+predicate=is\n" + topicPredicate(".*outbox"):               refused,
		before + unwrap: refused,
		after + unwrap:  "payload is NULL",
	} {
		wantImport(t, strings.ReplaceAll(lines, "\n+", "\ntransforms.x."), "", want)
	}
}
