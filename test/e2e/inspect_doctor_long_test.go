//go:build servers && long

package e2e

import (
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestDoctorAndStatusNameAnAwaitedStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})})
	standby := checkFailoverAdvice(r)
	r.MustRun("init")
	reader := asStatusReader(r)
	r.StartRelay()
	r.WaitStatus(inspect.Healthy, "", reader...)

	r.Exec(`ALTER SYSTEM RESET synchronous_standby_names`)
	Must(t, r.Postgres.Reload())
	standby.StopImmediate()
	r.Insert("order", "a", `1`)
	t.Log(*r.WaitStatus(inspect.Stalled, "standby", reader...).WaitingFor)
	seeFixAndPass(r, "failover", inspect.Failure, "standby (not connected)")
	r.Complete()
	r.WaitStatus(inspect.Healthy, "", reader...)
}

func TestDoctorChecksReplicasAndEveryBroker(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Kafka: StartKafka(t, stack.KafkaOptions{Brokers: 3})})
	r.CreateTopic("order", 1, nil)
	r.WantFinding("durability", inspect.Passed, "")
	for _, risk := range [][2]string{{"min.insync.replicas", "1"}, {"min.insync.replicas", "3"}, {"unclean.leader.election.enable", "true"}} {
		r.SetTopicConfig("order", risk[0], risk[1])
		var finding inspect.Finding
		Eventually(t, "doctor warns of "+risk[0], func() (found bool) {
			finding, found = FindingAmong(r.DoctorFindings(), "durability", inspect.Warning, risk[0])
			return found
		})
		applyPrintedTopicConfig(r, finding.Fix)
		r.WaitCheckPasses("durability")
	}

	// The cluster lists a dead broker for some seconds yet.
	dead := r.Kafka.Brokers[len(r.Kafka.Brokers)-1]
	dead.Kill()
	r.WantFinding("brokers", inspect.Failure, dead.Addr())
	Must(t, dead.Start())
	r.WaitCheckPasses("brokers")
}
