package debezium

import (
	"cmp"
	"slices"
	"strings"
)

// translateTopicCreation turns Connect's groups into the rules of create-topics. Both give a topic to the first that matches.
func (t *translation) translateTopicCreation() {
	creation := t.connector.under("topic.creation.")
	if len(creation.unhandled("*")) == 0 {
		return
	}
	if t.worker.choose("topic.creation.enable", "true", "false") == "false" {
		creation.ignoreRest("*", "the worker creates no topics")
		return
	}
	defaults := creation.under("default.")
	defaults.ignoreRest("include exclude", "the default group has every topic that no other has")
	var rules []string
	for _, name := range splitList(creation.get("groups", "")) {
		group := creation.under(name + ".")
		if name == "default" || !group.has("include") {
			continue
		}
		words := group.wildcards("include")
		for _, pattern := range group.wildcards("exclude") {
			words = append(words, "!"+pattern)
		}
		rules = append(rules, strings.Join(append(words, groupSettings(group, defaults)...), " "))
	}
	if len(defaults.unhandled("*")) > 0 || rules != nil {
		rules = append(rules, "* "+strings.Join(groupSettings(defaults, defaults), " "))
		t.remind("Grant the relay Create on its topics, if Kafka has ACLs.")
	}
	t.set("create-topics", rules...)
	creation.ignoreRest("*", "they belong to no group that has topics")
}

// groupSettings returns a group's settings as NAME=VALUE. It inherits only the two numbers from the default group.
func groupSettings(group, defaults scope) (settings []string) {
	for _, name := range []string{"partitions", "replication.factor"} {
		settings = append(settings, name+"="+cmp.Or(group.get(name, ""), defaults.get(name, ""), "-1"))
	}
	for _, option := range group.unhandled("*") {
		name := strings.TrimPrefix(option, group.prefix)
		values := splitList(group.get(name, ""))
		if len(values) > 1 && name != "cleanup.policy" || slices.ContainsFunc(values, strayCharacter.MatchString) {
			group.refuse(name, "create-topics takes no value with a space or a comma")
		} else if values != nil {
			settings = append(settings, name+"="+strings.Join(values, ","))
		}
	}
	return settings
}
