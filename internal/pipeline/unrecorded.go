package pipeline

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

// Unrecorded is the error of a pipeline that ended with ledger transactions still to write. They list events that the
// broker has acknowledged, so whoever runs the next pipeline should call Write first. Otherwise each new pipeline would
// send those events again, for as long as the ledger cannot be written.
//
// These are the only positions that outlive a session. They are written only if that is the same as if the pipeline had
// written them itself: the server has not been restarted or replaced, and nobody else has changed the ledger meanwhile.
type Unrecorded struct {
	error
	// commits are in order. The first may have succeeded without its answer arriving.
	commits []commitRequest
	mode    Mode
	monitor *Monitor
	// head is as the pipeline last knew it, and serverStarted tells its server from any other.
	head          store.Head
	serverStarted time.Time
}

func (u *Unrecorded) Unwrap() error { return u.error }

// Events is the number of acknowledged events that the ledger may lack.
func (u *Unrecorded) Events() (count int) {
	for _, commit := range u.commits {
		count += len(commit.changes.Published)
	}
	return count
}

// Write writes what is missing from the ledger, which is locked and claimed. It returns false, and writes nothing, if the
// transactions no longer fit the head. After an error it may be called again.
func (u *Unrecorded) Write(ctx context.Context, ledger Ledger, server Server, head *store.Head) (fits bool, err error) {
	limit := DefaultTimeouts().Statement
	brief, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	standbys, err := server.Standbys(brief)
	if err != nil || !standbys.ServerStarted.Equal(u.serverStarted) {
		return false, err
	}
	if len(u.commits) > 0 && u.commits[0].changes.WriteID == head.LastWrite {
		u.advance()
	}
	if !u.fits(head) {
		return false, nil
	}
	for len(u.commits) > 0 {
		if err := u.commits[0].write(ctx, ledger, server, u.mode, limit); err != nil {
			return false, err
		}
		u.advance()
	}
	return true, nil
}

func (u *Unrecorded) fits(head *store.Head) bool {
	was := &u.head
	return head.RelayID == was.RelayID && head.TableOID == was.TableOID && (was.ClusterID == "" || head.ClusterID == was.ClusterID) &&
		head.LastWrite == was.LastWrite && head.Epoch() == was.Epoch() && head.Progress.Confirmable == was.Progress.Confirmable &&
		(head.State == was.State || head.State == store.StateGap)
}

// advance notes that the first transaction has committed.
func (u *Unrecorded) advance() {
	u.commits[0].applyTo(&u.head, u.mode)
	u.monitor.committed(u.commits[0].changes)
	u.commits = slices.Delete(u.commits, 0, 1)
}

// write performs the ledger transaction.
func (r commitRequest) write(ctx context.Context, ledger Ledger, server Server, mode Mode, limit time.Duration) error {
	// After the last byte has been handed over, the network's buffers must drain, and Postgres must store it all.
	const buffers, slowLink, slowStorage = 8 << 20, 32 << 10, 1 << 20 // The last two are in bytes a second.
	copied := r.changes.CopiedBytes()
	limit += time.Duration(min(copied, buffers)/slowLink+copied/slowStorage) * time.Second
	return server.Transfer(ctx, limit, func(ctx context.Context) error {
		if r.newCluster != "" {
			if err := ledger.SetCluster(ctx, r.newCluster); err != nil {
				return err
			}
		}
		if mode == Backfill {
			return ledger.Append(ctx, r.changes)
		}
		return ledger.Commit(ctx, r.changes)
	})
}

// applyTo makes the same change in a copy of the head as the transaction makes in the stored one, as far as fits compares them.
func (r commitRequest) applyTo(head *store.Head, mode Mode) {
	head.LastWrite, head.ClusterID = r.changes.WriteID, cmp.Or(r.newCluster, head.ClusterID)
	if mode != Backfill {
		head.Progress = r.changes.Progress
	}
}

func withWriteID(changes event.Changes) event.Changes {
	changes.WriteID = rand.Int64()
	return changes
}

// lastCommit returns what has settled since the last request to the ledger writer, or nil. The loop has ended with an error.
// It first gives the broker a moment to answer for what is in flight, and sends nothing more. A transactional publisher
// needs no such moment, because its successor learns from the broker what it had committed.
func (l *loop) lastCommit() *commitRequest {
	if _, transactional := l.publisher.(publish.Transactional); !transactional && l.stoppedFor() < l.timeouts.StopSending {
		timeUp := time.After(l.timeouts.StopWaiting - l.timeouts.StopSending)
		for waiting := true; waiting && l.publisher.InFlight(); {
			select {
			case reply := <-l.publisher.Replies():
				l.handleReply(reply)
			case <-timeUp:
				waiting = false
			}
		}
	}
	if l.state.Unrecorded() == 0 && !l.state.ParkingChanged() {
		return nil
	}
	return new(l.newCommit())
}

// keepUnrecorded wraps a pipeline's error in an Unrecorded, if some ledger transaction may be missing.
// The writer's goroutine has ended. last is the loop's lastCommit, if there is one.
func (w *ledgerWriter) keepUnrecorded(err error, requests <-chan request, last *commitRequest, monitor *Monitor) error {
	u := &Unrecorded{error: err, mode: w.mode, monitor: monitor, head: w.head, serverStarted: w.serverStarted}
	if w.unfinished != nil {
		u.commits = append(u.commits, *w.unfinished)
	}
	select {
	case waiting := <-requests:
		if commit, ok := waiting.(commitRequest); ok {
			u.commits = append(u.commits, commit)
		}
	default:
	}
	if last != nil {
		u.commits = append(u.commits, *last)
	}
	if len(u.commits) == 0 {
		return err
	}
	return u
}

// LedgerError marks an error as that of a ledger transaction.
type LedgerError struct{ error }

// FailedWrite makes a LedgerError of any error but nil.
func FailedWrite(err error) error {
	if err == nil {
		return nil
	}
	return LedgerError{err}
}

func (e LedgerError) Unwrap() error { return e.error }
