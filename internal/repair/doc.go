// Package repair gives up and mends the slot, and publishes from the outbox table what the stream has missed.
//
// Release (release.go) sets the head to released and drops the slot. Recover (recover.go) takes a head in any state to ready.
// It makes a diagnosis (diagnosis.go), asks for the operator's consent where that is needed (consent.go), and then does one of these:
//
//   - Nothing is wrong with the slot: it has the outbox reconciled while delivery goes on (sound.go).
//   - Only the Kafka cluster is another: it records the new one (cluster.go).
//   - The head is adopting: it finishes taking over another reader's slot (adopt.go).
//   - There is a gap, or the head is new (mend.go): it copies the rows that the ledger lacks (cut.go), and publishes them
//     (catchup.go) and the events that only the old slot has (drain.go). evidence.go asks whether a missed event can have lost its row.
//
// slot.go reads a slot without moving it, and guard.go decides whether it may be dropped.
// All of this needs Postgres and Kafka, so its tests are test/e2e/recover_*_test.go and test/chaos.
package repair
