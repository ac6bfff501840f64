package kafka

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
	"cdcrelay/publish"
)

var ledgerTopic = TransactionsOf("relay").Topic

func exactlyOnce(o *Options, _ *timing) { o.Transactions = TransactionsOf("relay") }

func newTransactionalFake(t *testing.T) *fake {
	return newFake(t, kfake.SeedTopics(1, orders, payments, ledgerTopic))
}

// driveTransactions returns a publisher that has taken its first producer epoch.
func (f *fake) driveTransactions(adjustments ...func(*Options, *timing)) *driver {
	d := f.drive(append(adjustments, exactlyOnce)...)
	d.until("the first fence", func() bool { return d.fences == 1 })
	return d
}

// topicEntries gives the sorted keys that have no tombstone in the ledger topic.
func (f *fake) topicEntries() string {
	var keys publish.TopicEntries
	for _, record := range f.read(ledgerTopic) {
		if record.Value != nil {
			keys = append(keys, string(record.Key))
		} else {
			keys = slices.DeleteFunc(keys, func(key string) bool { return key == string(record.Key) })
		}
	}
	return sorted(keys)
}

func sorted(texts []string) string { return strings.Join(slices.Sorted(slices.Values(texts)), " ") }

// timesSent counts the records that reached the broker for a topic, committed or not.
func (f *fake) timesSent(topic string) (records int32) {
	for _, batch := range f.seen() {
		if batch.topic == topic {
			records += batch.NumRecords
		}
	}
	return records
}

// holdCommit leaves the next commit request undone and unanswered, and runs the publisher until it has come.
func (d *driver) holdCommit(f *fake) {
	d.until("the commit", f.ignore(kmsg.EndTxn).Load)
}

// deleteTopicEntries runs the publisher until the tombstones have committed.
func (d *driver) deleteTopicEntries(entries publish.TopicEntries) {
	d.txn.DeleteTopicEntries(entries)
	d.until("the tombstones to commit", func() bool { return len(d.inner.txn.tombstones) == 0 })
}

func TestOnlyExactlyOnceGivesATransactionalPublisher(t *testing.T) {
	f := newTransactionalFake(t)
	equal(t, "by default", f.drive().txn != nil, false)
	equal(t, "with transactions", f.drive(exactlyOnce).txn != nil, true)
}

func TestTransactionCommitsUpToTheBoundaryWithItsTopicEntry(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	d.add(orders, "a", 1)
	d.add(payments, "a", 1)
	d.withoutBoundary = true
	d.add(orders, "a", 1)
	d.until("the commit", func() bool { return len(d.acknowledged) > 0 })
	equal(t, "acknowledged together", len(d.acknowledged), 2)
	equal(t, "awaiting a boundary", d.txn.AwaitingBoundary(), 1)
	f.wantIDs(orders, "0")
	f.wantIDs(payments, "1")
	entries := d.txn.TakeTopicEntries()
	equal(t, "topic entries", len(entries), 1)
	equal(t, "in the ledger topic", f.topicEntries(), sorted(entries))
	equal(t, "taken twice", len(d.txn.TakeTopicEntries()), 0)

	d.txn.MarkBoundary()
	d.drain()
	f.wantIDs(orders, "0 2")
	equal(t, "fences", d.fences, 1)
}

func TestNothingIsAcknowledgedBeforeTheCommit(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	d.add(orders, "a", 1)
	d.holdCommit(f)
	equal(t, "acknowledged", len(d.acknowledged), 0)
	equal(t, "topic entries", len(d.txn.TakeTopicEntries()), 0)
	equal(t, "in flight", d.InFlight(), true)
	wantQuickClose(t, d)
}

func TestFailedTransactionIsAbortedAndSentAgain(t *testing.T) {
	for name, fail := range map[string]func(*fake){
		"beginning":        func(f *fake) { f.refuse(kmsg.AddPartitionsToTxn, "", kerr.NotCoordinator, 1) },
		"one partition":    func(f *fake) { f.refuse(kmsg.Produce, payments, kerr.NotEnoughReplicas, 1) },
		"a lost reply":     (*fake).loseProduceReply,
		"the topic entry":  func(f *fake) { f.refuse(kmsg.Produce, ledgerTopic, kerr.NotLeaderForPartition, 1) },
		"a refused commit": func(f *fake) { f.refuse(kmsg.EndTxn, "", kerr.InvalidTxnState, 1) },
		"a commit that died": func(f *fake) {
			f.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("reset"), true })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionalFake(t)
			d := f.driveTransactions()
			fail(f)
			for _, topic := range []string{orders, payments, orders} {
				d.add(topic, "a", 1)
			}
			d.drain()
			equal(t, "fences", d.fences, 2)
			f.wantIDs(orders, "0 2")
			f.wantIDs(payments, "1")
			equal(t, "topic entries", sorted(d.txn.TakeTopicEntries()), f.topicEntries())
		})
	}
}

func TestCommitWithALostReplyIsNotRepeated(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	f.loseReply(kmsg.EndTxn)
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "fences", d.fences, 2)
	equal(t, "times sent", f.timesSent(orders), 1)
	f.wantIDs(orders, "0")
	equal(t, "topic entries", sorted(d.txn.TakeTopicEntries()), f.topicEntries())
	equal(t, "taken for an earlier process's", d.txn.HasRecovered(), false)
	equal(t, "warnings", d.log.count("a Kafka transaction failed"), 1)
}

func TestBusyCoordinatorCostsNoProducerEpoch(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	busy := f.refuse(kmsg.AddPartitionsToTxn, "", kerr.ConcurrentTransactions, 3)
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "busy answers", busy.Hits(), 3)
	equal(t, "fences", d.fences, 1)
}

func TestFencedPublisherSendsNothingUntilItIsResumed(t *testing.T) {
	f := newTransactionalFake(t)
	old := f.driveTransactions()
	f.driveTransactions().Close()

	old.staysFenced = true
	old.add(orders, "a", 1)
	old.until("the fence", func() bool { return old.fences == 2 })
	old.Send()
	equal(t, "state after Send", old.inner.txn.state, fenced)
	equal(t, "times sent", f.timesSent(orders), 0)

	old.txn.ResumeAfterFence()
	old.drain()
	f.wantIDs(orders, "0")
}

func TestSuccessorAbortsAnOpenTransaction(t *testing.T) {
	f := newTransactionalFake(t)
	old := f.driveTransactions()
	old.add(orders, "a", 1)
	old.holdCommit(f)

	d := f.driveTransactions()
	equal(t, "has recovered topic entries", d.txn.HasRecovered(), false)
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "times sent", f.timesSent(orders), 2)
	f.wantIDs(orders, "0")
}

func TestRecoveredEventsAreAcknowledgedWithoutBeingSent(t *testing.T) {
	f := newTransactionalFake(t)
	old := f.driveTransactions()
	old.add(orders, "a", 1)
	old.add(orders, "b", 1)
	old.drain()
	old.Close()

	d := f.driveTransactions()
	equal(t, "recovered", sorted(d.txn.RecoveredIDs()), "0 1")
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "times sent", f.timesSent(orders), 2)
	// A restored database can give an id to another event.
	d.add(orders, "b", 2)
	d.drain()
	f.wantIDs(orders, "0 1 1")
	equal(t, "still recovered", sorted(d.txn.RecoveredIDs()), "1")

	d.deleteTopicEntries(d.txn.TakeTopicEntries())
	equal(t, "left in the ledger topic", f.topicEntries(), sorted(old.txn.TakeTopicEntries()))
	d.txn.DropRecovered()
	equal(t, "has recovered topic entries", d.txn.HasRecovered(), false)
	d.deleteTopicEntries(d.txn.TakeTopicEntries())
	equal(t, "left in the ledger topic", f.topicEntries(), "")
}

func TestTombstonesOutliveAFailedCommit(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	d.add(orders, "a", 1)
	d.drain()
	f.refuse(kmsg.EndTxn, "", kerr.InvalidTxnState, 1)
	d.deleteTopicEntries(d.txn.TakeTopicEntries())
	equal(t, "fences", d.fences, 2)
	equal(t, "a successor recovers topic entries", f.driveTransactions().txn.HasRecovered(), false)
}

func TestRefusalTakesItsStagedFollowersWithIt(t *testing.T) {
	f := newTransactionalFake(t)
	f.refusePoison()
	d := f.driveTransactions()
	d.addRecord(&event.Record{Topic: orders, Key: []byte("a"), Value: poison})
	d.add(orders, "b", 1)
	d.withoutBoundary = true
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "behind", ids(d.refused[0].Behind), "2")
	f.wantIDs(orders, "1")
	equal(t, "fences", d.fences, 1)
}

func TestTransactionGoesWithoutAMissingTopic(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions(warnSoon)
	d.add("absent", "a", 1)
	d.add(orders, "a", 1)
	d.withoutBoundary = true
	d.add("absent", "a", 1)
	d.until("the other topic's record", func() bool { return len(d.acknowledged) > 0 })
	equal(t, "cause", d.untilUnavailableFor(0).Fault.Cause, event.TopicMissing)
	equal(t, "withdrawn", ids(d.Withdraw("absent")), "0 2")
	f.wantIDs(orders, "1")
}

func TestOverdueTransactionCommitsWhatItHas(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions(func(_ *Options, timing *timing) { timing.transaction = time.Nanosecond })
	for range 3 {
		d.add(orders, "a", maxBatchBytes/2)
	}
	d.drain()
	f.wantIDs(orders, "0 1 2")
	equal(t, "topic entries", len(d.txn.TakeTopicEntries()), 3)
}

func TestTransactionalSetupErrorsStopWithAFix(t *testing.T) {
	for fix, spoil := range map[string]func(*fake){
		"cdcrelay init":              func(f *fake) { must(f.t, f.DeleteTopic(ledgerTopic)) },
		"Read and Write":             func(f *fake) { f.refuse(kmsg.AddPartitionsToTxn, ledgerTopic, kerr.TopicAuthorizationFailed, always) },
		"that transactional id":      func(f *fake) { f.refuse(kmsg.InitProducerID, "", kerr.TransactionalIDAuthorizationFailed, always) },
		"transaction.max.timeout.ms": func(f *fake) { f.refuse(kmsg.InitProducerID, "", kerr.InvalidTransactionTimeout, always) },
		"max.message.bytes":          func(f *fake) { f.refuse(kmsg.Produce, ledgerTopic, kerr.MessageTooLarge, always) },
		"let nothing else write": func(f *fake) {
			d := f.drive()
			d.add(ledgerTopic, "stranger", 1)
			d.drain()
		},
	} {
		t.Run(fix, func(t *testing.T) {
			t.Parallel()
			f := newTransactionalFake(t)
			spoil(f)
			f.drive(exactlyOnce, giveUpSoon).wantSetupProblem(fix)
		})
	}
}

func TestTopicEntriesFitALowLimit(t *testing.T) {
	for name, limit := range map[string]func(*fake){
		"of the topic": func(f *fake) {
			must(f.t, f.DeleteTopic(ledgerTopic))
			must(f.t, f.CreateTopic(ledgerTopic, 1, map[string]string{maxMessageBytes: "1000"}))
		},
		"of a request": func(f *fake) { f.limitRequests(30_000) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newTransactionalFake(t)
			limit(f)
			d := f.driveTransactions(retrySoon)
			for range 3000 {
				d.add(orders, "a", 1)
			}
			d.drain()
			d.wantOnceInOrder(f.read(orders))
			entries := d.txn.TakeTopicEntries()
			equal(t, "topic entries", sorted(entries), f.topicEntries())
			d.Close()

			successor := f.driveTransactions()
			equal(t, "events listed", len(successor.txn.RecoveredIDs()), 3000)
			successor.deleteTopicEntries(entries)
			equal(t, "left in the ledger topic", f.topicEntries(), "")
		})
	}
}
