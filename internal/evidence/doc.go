// Package evidence decides whether a gap can have lost an event for good: one whose row was deleted while the slot was missing.
//
// Such an event leaves no trace in the table or the ledger, but Postgres counts each table's inserts and deletes.
// Beside those counters the relay keeps a tally (store.Tally) of the inserts and deletes that it can explain.
// A counter minus its tally is therefore what happened unseen. A gap has lost nothing if either of these holds:
//
//   - Every unseen insert is still there. If Postgres counts 110 inserts and the tally has 100,
//     the table and the slot must have 10 events that the ledger does not list.
//   - Every unseen delete removed a row that is safe. If Postgres counts 7 deletes and the tally has 4,
//     3 events that the ledger lists, or that the slot holds, must have lost their rows.
//     (That is Tally.DeletesMatched. Tally.DeletesKnown only tells whether anyone else has deleted at all.)
//
// The counters include rolled-back work, so they can only make the verdict more cautious.
// Some inserts are never counted, or not in time. The outbox's own sequence, if it has one, shows those.
// A crash or a promotion resets the counters. Then the ledger has to do: it shows how young the deleted rows have been.
//
// Gap.Loss in evidence.go reads the counters (counters.go), looks at the table and the ledger (survey.go), and applies
// the rules (verdict.go). sampler.go stores fresh counters while the relay streams. forecast.go serves `release` and `doctor`.
// verdict_test.go has a worked example of each rule, and test/e2e/recover_evidence_test.go tries them on Postgres.
package evidence
