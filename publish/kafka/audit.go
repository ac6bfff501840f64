package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Risk is a topic setting under which Kafka can lose a write that it has acknowledged.
type Risk struct {
	Setting, Fix string
}

var (
	oneReplica = Risk{"replication factor 1",
		"give the topic 3 replicas with kafka-reassign-partitions.sh, and set min.insync.replicas=2"}
	oneInSync = Risk{minInSyncReplicas + "=1",
		"with 3 replicas, run kafka-configs.sh --alter --topic TOPIC --add-config min.insync.replicas=2"}
	uncleanLeader = Risk{uncleanElection + "=true",
		"run kafka-configs.sh --alter --topic TOPIC --add-config unclean.leader.election.enable=false"}
)

// Risks lists the topic's risky settings, as far as Kafka has told them.
func (t TopicInfo) Risks() []Risk {
	risks := t.earlyDeletion()
	if t.ReplicationFactor == 1 {
		return append(risks, oneReplica) // the other two concern a second replica
	}
	if t.Config != nil && t.Config.MinInSyncReplicas == 1 {
		risks = append(risks, oneInSync)
	}
	if t.Config != nil && t.Config.UncleanElection {
		risks = append(risks, uncleanLeader)
	}
	return risks
}

// earlyDeletion returns the setting, if any, by which a topic deletes events sooner than its rule says. That happens when
// a consumer has made the brokers create the topic before the relay could.
func (t TopicInfo) earlyDeletion() []Risk {
	if t.Rule == nil || t.Config == nil || !strings.Contains(t.Config.CleanupPolicy, "delete") || t.Config.RetentionMillis <= 0 {
		return nil
	}
	differs := func(setting, found string) []Risk {
		wanted := setting + "=" + t.Rule.Config[setting]
		return []Risk{{
			fmt.Sprintf("%s=%s (--create-topics has %s)", setting, found, wanted),
			"run kafka-configs.sh --alter --topic TOPIC --add-config " + wanted,
		}}
	}
	if t.Rule.Config[cleanupPolicy] == "compact" {
		return differs(cleanupPolicy, t.Config.CleanupPolicy)
	}
	if wanted, err := strconv.ParseInt(t.Rule.Config[retentionMillis], 10, 64); err == nil && (wanted < 0 || wanted > t.Config.RetentionMillis) {
		return differs(retentionMillis, strconv.FormatInt(t.Config.RetentionMillis, 10))
	}
	return nil
}

const (
	auditBacklog  = 4096
	auditExamples = 5
	// maxAudited bounds the names that are remembered. A forgotten topic is at worst warned of again.
	maxAudited    = 20_000
	maxAuditDelay = time.Minute
)

// auditor warns of risky topic settings, at start and when a topic is first used. It has a goroutine and a connection of
// its own so that it never delays publishing. It does not retry, and skips topics when it falls too far behind.
type auditor struct {
	*settings
	cluster Cluster
	used    chan string
	audited map[string]bool
}

func (p *Publisher) startAudit() {
	if p.Audit == nil || p.auditor != nil {
		return
	}
	a := &auditor{
		settings: p.settings,
		cluster:  Cluster{client: newMetadataClient(p.settings)},
		used:     make(chan string, auditBacklog),
		audited:  map[string]bool{},
	}
	p.auditor = a
	p.workers.Go(func() { a.run(p.ctx) })
}

// note tells the auditor, if there is one, of a topic's first use.
func (a *auditor) note(topic string) {
	if a == nil {
		return
	}
	select {
	case a.used <- topic:
	default:
	}
}

func (a *auditor) run(ctx context.Context) {
	names, err := a.cluster.TopicNames(ctx)
	names = slices.DeleteFunc(names, func(name string) bool { return !a.Audit.MatchString(name) })
	// The delay grows, so that topics which appear one by one still share their warnings.
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(a.timing.audit), backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0), backoff.WithMaxInterval(maxAuditDelay), backoff.WithMaxElapsedTime(0))
	for {
		if err == nil {
			err = a.audit(ctx, names)
		}
		a.cluster.Close()
		if err != nil && ctx.Err() == nil {
			a.Log.Info("cannot check the topics' settings", "error", err.Error())
		}
		if names, err = a.gather(ctx, delays.NextBackOff()); err != nil {
			return
		}
	}
}

// gather waits for a topic that is not yet audited, and then for others to join it.
func (a *auditor) gather(ctx context.Context, delay time.Duration) (names []string, err error) {
	var done <-chan time.Time
	for {
		select {
		case name := <-a.used:
			if a.audited[name] {
				continue
			}
			if names = append(names, name); done == nil {
				done = time.After(delay)
			}
		case <-done:
			slices.Sort(names)
			return slices.Compact(names), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (a *auditor) audit(ctx context.Context, names []string) error {
	infos, err := a.cluster.Topics(ctx, slices.DeleteFunc(names, func(name string) bool { return a.audited[name] }))
	if err != nil {
		return err
	}
	if len(a.audited) > maxAudited {
		clear(a.audited)
	}
	atRisk := map[Risk][]string{}
	for _, info := range infos {
		a.audited[info.Name] = info.Exists
		for _, risk := range info.Risks() {
			atRisk[risk] = append(atRisk[risk], info.Name)
		}
	}
	for risk, topics := range atRisk {
		a.Log.Warn("Kafka can lose acknowledged events", "setting", risk.Setting,
			"topics", topics[:min(len(topics), auditExamples)], "count", len(topics), "fix", risk.Fix)
	}
	return nil
}
