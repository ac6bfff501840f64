//go:build servers

package chaos

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	seedFlag     = flag.Uint64("seed", 0, "decides the faults and the writes; 0 draws one")
	faultsFlag   = flag.Int("faults", 0, "how many faults; 0 is the short run that `make test` has")
	deliveryFlag = flag.String("delivery", "", "the relay's --delivery")
	brokerFlag   = flag.String("broker", "kafka", "with -faults, kafka or rabbitmq")
	tablesFlag   = flag.String("tables", "one", "with -faults, one or several")
	onlyFlag     = flag.String("only", "", "with -faults, a regular expression that the names of the faults must match")
)

func TestPromisesHoldThroughFaults(t *testing.T) {
	o := shortRun(slices.Concat(briefFaults, []fault{
		deleteAtOnce, releaseDeleted, eraseRow, addColumn, rewriteTable, dropPartition, attachFilled, keepTransactionOpen, lockLedger, runVerify, runRecover,
	}))
	if *faultsFlag > 0 {
		o.seed = cmp.Or(*seedFlag, 1+rand.Uint64N(1e9))
		kinds := slices.Concat(briefFaults, ordinaryFaults, limitFaults, frozenFaults, spoolFaults, []fault{freezeForLong, replayArchived})
		if *deliveryFlag == exactlyOnce {
			kinds = append(kinds, loseCommitReply)
		}
		if o.rabbitMQ = strings.EqualFold(*brokerFlag, "rabbitmq"); o.rabbitMQ {
			kinds = withRabbitMQ(kinds)
		} else if !strings.EqualFold(*brokerFlag, "kafka") {
			t.Fatalf("the broker is %q: give kafka or rabbitmq", *brokerFlag)
		}
		if o.severalTables = strings.EqualFold(*tablesFlag, "several"); o.severalTables {
			kinds = withTenants(kinds)
		} else if !strings.EqualFold(*tablesFlag, "one") {
			t.Fatalf("the tables are %q: give one or several", *tablesFlag)
		}
		only := regexp.MustCompile(*onlyFlag)
		if kinds = slices.DeleteFunc(kinds, func(f fault) bool { return !only.MatchString(f.name) }); len(kinds) == 0 {
			t.Fatalf("no fault's name matches %q", only)
		}
		if !slices.ContainsFunc(kinds, func(f fault) bool { return f.lanes == brokerLane }) {
			o.brokers = 1 // It starts sooner, and nothing will stop it.
		}
		o.plan = drawPlan(o.seed, *faultsFlag, kinds)
	}
	o.delivery = *deliveryFlag
	requirePromisesKept(t, o)
}

func TestExactlyOnceRepeatsNothingThroughFaults(t *testing.T) {
	o := shortRun([]fault{
		loseCommitReply, killUnrecorded, freezeAndEvict, killUnanswered, dropSlot, loseCommitReply, cutUnrecorded, promote, killBroker, killRelay,
		switchRetention, renameColumn, retypeColumn, truncateTable, detachUnderWrite, reattachPartition, rewriteInGap, eraseInGap, runRelease,
	})
	o.delivery = exactlyOnce
	requirePromisesKept(t, o)
}

// One node starts soon enough for `make test`. Killing it is then an outage, and not a failover.
func TestRabbitMQKeepsThePromisesThroughFaults(t *testing.T) {
	o := shortRun([]fault{killNode, raiseAlarm, fillQueue, deleteBinding, killUnrecorded, killUnanswered})
	o.rabbitMQ, o.brokers = true, 1
	requirePromisesKept(t, o)
}

func TestSeveralTablesKeepThePromisesThroughFaults(t *testing.T) {
	o := shortRun([]fault{replaceTenant, killUnrecorded, replaceTenant, dropSlot, switchRetention, killUnanswered})
	o.severalTables, o.brokers, o.delivery = true, 1, exactlyOnce
	requirePromisesKept(t, o)
}

// shortRun shuffles a plan. Between them, the short runs have every kind of fault but those that take
// many seconds each.
func shortRun(plan []fault) options {
	o := options{seed: cmp.Or(*seedFlag, 1), plan: plan, brokers: 3}
	rand.New(rand.NewPCG(o.seed, 0)).Shuffle(len(o.plan), func(i, j int) { o.plan[i], o.plan[j] = o.plan[j], o.plan[i] })
	return o
}

func requirePromisesKept(t *testing.T, o options) {
	verdict := run(t, o)
	if len(verdict.Breaches) > 0 {
		t.Errorf("seed %d broke a promise", o.seed)
	}
	if verdict.Watched < verdict.Events/2 {
		t.Errorf("only %d of %d events were watched for duplicates", verdict.Watched, verdict.Events)
	}
}
