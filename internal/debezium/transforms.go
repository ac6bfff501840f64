package debezium

import (
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
)

// This file judges the transformations that a connector has beside its outbox router.

const (
	eventRouter    = "io.debezium.transforms.outbox.EventRouter"
	heartbeatTopic = "__debezium-heartbeat"
	changesRecords = "the relay applies only the outbox router and one RegexRouter after it, and this can change or drop the outbox's records"
)

// chain is a connector's transformations, in their order.
type chain struct {
	before, after []scope
	router        scope
}

func isEventRouter(class string) bool { return class == eventRouter || class == "EventRouter" }

// isClass reports whether a transformation or a predicate is one of Kafka's own, which Connect also takes by its simple name.
func (s scope) isClass(name string) bool {
	class := strings.TrimPrefix(s.get("type", ""), "org.apache.kafka.connect.transforms.")
	return strings.TrimPrefix(class, "predicates.") == name
}

func (t *translation) readChain() chain {
	c := t.connector
	var transforms []scope
	for _, name := range splitList(c.get("transforms", "")) {
		transforms = append(transforms, c.under("transforms."+name+"."))
	}
	at := slices.IndexFunc(transforms, func(transform scope) bool { return isEventRouter(transform.get("type", "")) })
	if at < 0 {
		c.refuse("transforms", "it has no "+eventRouter+", and the relay does not write Debezium's change events")
		return chain{router: c.under("transforms..")}
	}
	for _, transform := range transforms[at+1:] {
		if isEventRouter(transform.get("type", "")) {
			transform.refuse("type", "a relay has one routing for all that it reads; keep one outbox router in a copy, and take over one after the other")
		}
	}
	return chain{before: transforms[:at], router: transforms[at], after: transforms[at+1:]}
}

// checkBefore refuses each transformation that the outboxes' rows meet on their way to the router.
func (t *translation) checkBefore(transforms []scope, outboxes []sqltext.TableName) {
	for _, transform := range transforms {
		predicate := t.predicateOf(transform)
		touches := func(table sqltext.TableName) bool { return t.selects(predicate, table) != none }
		switch {
		// A topic router is refused even for other tables, since their new topics can make the outbox router take them.
		case strings.HasSuffix(transform.get("type", ""), "Router"):
			transform.refuse("type", changesRecords)
		case strings.HasSuffix(transform.get("type", ""), "DecodeLogicalDecodingMessageContent"):
			transform.refuse("type", "the events are messages of pg_logical_emit_message, and the relay reads only a table's rows")
		case predicate.onlyTombstones && transform.isClass("Filter"):
			transform.ignoreRest("*", "the outbox router drops those tombstones anyway")
		case slices.ContainsFunc(outboxes, touches):
			transform.refuse("type", changesRecords)
		default:
			transform.ignoreRest("*", notInRecords)
		}
	}
}

// applyAfter adds a RegexRouter to the routing, and refuses any other transformation that the routed records can meet.
func (t *translation) applyAfter(transforms []scope, routing topicRouting) topicRouting {
	for _, transform := range transforms {
		switch predicate := t.predicateOf(transform); {
		case routing.passesBy(predicate):
			transform.ignoreRest("*", notInRecords)
		case transform.isClass("RegexRouter") && !transform.has("predicate") && routing.regex == "":
			routing.regex, routing.replacement = readRewrite(transform, "regex", "replacement")
		case strings.HasSuffix(transform.get("type", ""), "ExtractNewRecordState"):
			transform.refuse("type", "after the outbox router it drops the events whose payload is NULL, and nothing else; remove it if there are none")
		default:
			transform.refuse("type", changesRecords)
		}
	}
	return routing
}

// passesBy reports whether a predicate is only for heartbeats, or for topics that the routing cannot give.
func (r topicRouting) passesBy(p predicate) bool {
	topics := placeholder.ReplaceAllString(r.template, "*")
	if r.regex != "" {
		topics = "*"
	}
	return p.bounds != nil && !p.negated && !slices.ContainsFunc(p.bounds, func(pattern string) bool {
		return !strings.HasPrefix(pattern, heartbeatTopic) && !disjoint(pattern, topics)
	})
}
