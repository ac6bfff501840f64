package debezium

import (
	"strings"
	"testing"
)

func TestTopicCreationBecomesRules(t *testing.T) {
	const defaults = "+default.partitions=3\n+default.replication.factor=2\n+default.retention.ms=-1\n+enable=true\n"
	const groups = defaults + "+groups=kept,unused\n+kept.include=a\\\\.(b|c).*,d\n+kept.exclude=.*audit\n+kept.partitions=9\n" +
		"+kept.cleanup.policy=compact, delete\n+unused.partitions=1\n"
	for _, test := range []struct{ connector, worker, want string }{
		{defaults, "", "\ncreate-topics: '* partitions=3 replication.factor=2 retention.ms=-1'\n"},
		{groups, "", "\ncreate-topics:\n    - a.b* a.c* d !*audit partitions=9 replication.factor=2 cleanup.policy=compact,delete\n" +
			"    - '* partitions=3 replication.factor=2 retention.ms=-1'\n"},
		{groups, "topic.creation.enable=false", "kafka-username: connect\ntable"},
		{"+enable=true", "", "kafka-username: connect\ntable"},
		{groups + "+kept.include=a[0-9]+", "", "cannot import topic.creation.kept.include ("},
		{defaults + "+default.retention.ms=${env:KEEP}", "", "cannot import topic.creation.default.retention.ms ("},
		{defaults + "+default.retention.ms=1 segment.ms=1", "", "cannot import topic.creation.default.retention.ms ("},
		{defaults + "+default.partitions=0", "", "value of partitions"},
	} {
		connector := strings.ReplaceAll("\n"+test.connector, "\n+", "\ntopic.creation.")
		wantImport(t, connector, test.worker, test.want)
	}
}

// wantImport fails unless the imported file, or else the refusal, has the text.
func wantImport(t *testing.T, connector, worker, want string) {
	t.Helper()
	got, err := importWith(t, connector, worker)
	if err != nil {
		got = err.Error()
	}
	if !strings.Contains(got, want) {
		t.Errorf("%q lacks %q:\n%s", connector, want, strings.Split(got, "# What became")[0])
	}
}

func TestExpressionsBecomeWildcards(t *testing.T) {
	for expression, want := range map[string]string{
		`^a.b[.]c$`: "a.b.c", `t_\w+\.out(box)?`: "t_*.out t_*.outbox", `(one|two)[12].*.+`: "one1* one2* two1* two2*", `[^.]+`: "*",
		`.*.outbox`: "*outbox", `(.+).a..*`: "*a*", `\w+.outbox`: "*.outbox",
		`t_\d+`: "", `a*`: "", `a\*`: "", `(?i)a`: "", `(?!a).*`: "", `[a-z][a-z]`: "", `[^a]`: "", `(a|b+)`: "", `a{2}`: "",
	} {
		if got := strings.Join(wildcardsOf(expression), " "); got != want {
			t.Errorf("%s gave %q, want %q", expression, got, want)
		}
	}
}
