package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/publish/kafka"
	"cdcrelay/route"
)

var (
	// bothPolicies matches the one topic setting whose value is a list, also in the brackets that kafka-configs.sh wants.
	bothPolicies = regexp.MustCompile(`(?i)(cleanup\.policy=)\[?(compact|delete)\s*,\s*(compact|delete)\]?(\s|,|$)`)
	// spacedEquals matches an equals sign with any spaces around it.
	spacedEquals = regexp.MustCompile(`\s*=\s*`)
	topicSetting = regexp.MustCompile(`^[a-z][a-z0-9._-]*$`)
)

var createTopicsSetting = setting{
	name: "create-topics", shape: list, usage: "`rules` for creating missing topics, such as '* partitions=6 cleanup.policy=compact', comma-separated",
	apply: store(parseTopicRules, func(c *Config) *kafka.TopicRules { return &c.CreateTopics }),
}

// listComma stands for the comma in a setting's value while the rules are split at theirs.
const listComma = "\x00"

// parseTopicRules reads the comma-separated rules of --create-topics. Errors give a rule's number, never its text.
func parseTopicRules(text string) (rules kafka.TopicRules, err error) {
	text = bothPolicies.ReplaceAllString(spacedEquals.ReplaceAllString(text, "="), "${1}${2}"+listComma+"${3}${4}")
	for i, written := range strings.Split(text, ",") {
		if strings.TrimSpace(written) == "" {
			continue
		}
		rule, err := parseTopicRule(strings.Fields(strings.ReplaceAll(written, listComma, ",")))
		if err != nil {
			return nil, problem.New(problem.Usage, "rule %d %v", i+1, err).WithFix("write each rule as topic patterns and then settings, " +
				"with only spaces between them, such as 'orders.* !orders.audit partitions=6 replication.factor=3 cleanup.policy=compact'")
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// parseTopicRule insists on patterns first and settings after them. A stray or a missing comma thus is an error, where it
// could otherwise give a topic the settings that were meant for others.
func parseTopicRule(words []string) (kafka.TopicRule, error) {
	rule := kafka.TopicRule{Config: map[string]string{}}
	for _, word := range words {
		name, value, isSetting := strings.Cut(word, "=")
		name = strings.ToLower(name)
		pattern, excludes := strings.CutPrefix(word, "!")
		switch parsed, _ := route.ParsePatterns(pattern); {
		case isSetting && (!topicSetting.MatchString(name) || value == "" || strings.Contains(value, "=")):
			return rule, errors.New("has a setting that is not NAME=VALUE")
		case isSetting && rule.Config[name] != "":
			return rule, errors.New("has a setting twice")
		case isSetting:
			rule.Config[name] = value
		case len(rule.Config) > 0:
			return rule, errors.New("has a pattern after its settings")
		case len(parsed) != 1:
			return rule, errors.New("has a pattern that is not a topic's name with * for any characters")
		case excludes:
			rule.Exclude = append(rule.Exclude, pattern)
		default:
			rule.Include = append(rule.Include, pattern)
		}
	}
	if rule.Include == nil {
		return rule, errors.New("has no pattern for its topics")
	}
	if len(rule.Config) == 0 {
		return rule, errors.New("has no setting")
	}
	var partitionsErr, replicasErr error
	rule.Partitions, partitionsErr = takeCount[int32](rule.Config, "partitions")
	rule.ReplicationFactor, replicasErr = takeCount[int16](rule.Config, "replication.factor")
	return rule, cmp.Or(partitionsErr, replicasErr)
}

// takeCount removes a number of partitions or replicas from the settings, since Kafka takes those apart from the others.
func takeCount[N int16 | int32](settings map[string]string, name string) (N, error) {
	text, given := settings[name]
	if !given {
		return kafka.BrokersDefault, nil
	}
	delete(settings, name)
	count, err := strconv.Atoi(text)
	if err != nil || int(N(count)) != count || count < 1 && count != kafka.BrokersDefault {
		return 0, fmt.Errorf("has a value of %s that is neither a positive number, nor -1 for the brokers' default", name)
	}
	return N(count), nil
}
