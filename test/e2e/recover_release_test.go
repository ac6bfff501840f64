//go:build servers

package e2e

import (
	"slices"
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func TestReleaseIdlesEveryInstanceUntilRecover(t *testing.T) {
	t.Parallel()
	const section = "Drop the slot on purpose"
	r := NewWithHistory(t, Options{KafkaLink: true})
	instances := []*Process{r.StartRelay("--on-slot-loss", "recover"), r.Start("run", "--on-slot-loss", "recover")}
	instances[1].WaitLog("standing by")
	r.KafkaLink.Hold()
	stopWriting := r.KeepServicesWriting()
	r.InsertMany(Load{Rows: 100, Keys: 5})

	book := r.Runbook("recovery.md", section)
	book.Step(section)
	r.KafkaLink.Heal()
	instances = append(instances, r.Start("run", "--on-slot-loss", "recover"))
	for _, instance := range instances {
		instance.WaitStderr("the slot was released")
	}
	listed := r.Published()
	Throughout(t, 3*time.Second, "nothing resumes", func() bool { return r.Slots() == 0 && r.Published() == listed })
	r.MustExit(0, []string{"gone already"}, "release")

	book.Run(section)
	stopWriting()
	r.Insert("order", "key-0", "{}")
	r.AllowDuplicates("the release ended a relay that had records on their way to Kafka")
	r.Complete()
	if slices.ContainsFunc(instances, func(instance *Process) bool { return !instance.Running() }) {
		t.Error("an instance exited")
	}
}

func TestReleaseInterruptsAnUnattendedRecoveryThatWaitsForKafka(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	relay := startAndHoldAtPublishing(r, "run", "--on-slot-loss", "recover")

	r.MustRun("release")
	relay.WaitStderr("the slot was released")
	if r.Slots() != 0 {
		t.Error("a slot remains")
	}
	r.KafkaLink.Heal()
	r.MustRun("recover")
	relay.WaitLog("streaming")
	r.AllowDuplicates("the release ended a recovery that had records on their way to Kafka")
	r.Complete()
}
