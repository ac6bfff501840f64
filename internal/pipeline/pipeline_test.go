package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

func TestSlotIsConfirmedOnlyAfterTheAcknowledgementAndTheCommit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.tick(5)
		w.wantInFlight("a1")
		w.wantListed("")
		w.wantConfirmed(0)

		w.db.outcome = make(chan error)
		w.acknowledge("a1")
		w.tick(5)
		w.wantConfirmed(0)

		close(w.db.outcome)
		w.tick(0)
		w.wantListed("a1")
		w.wantConfirmed(100 + commitSize)
	})
}

func TestSlotStaysBeforeTheOldestUnsettledEventAndARestartSendsOnlyThat(t *testing.T) {
	var progress event.Progress
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.transaction(200, "b1")
		w.transaction(300, "c1")
		w.acknowledge("a1", "c1")
		w.tick(1)
		w.wantListed("a1 c1")
		w.wantConfirmed(100 + commitSize)
		progress = w.db.progress
	})
	inWorld(t, func(w *world) {
		w.pipeline.Head.Progress = progress
		w.start()
		w.transaction(200, "b1")
		w.transaction(300, "c1")
		w.wantInFlight("b1")
	})
	inWorld(t, func(w *world) {
		w.pipeline.Head.Progress = progress
		w.start()
		w.transaction(300, "c1")
		want(w, "a stream that leaves the event out", problem.KindOf(w.end()), problem.Gap)
	})
}

func TestFailedLedgerWriteConfirmsNothing(t *testing.T) {
	for message, sabotage := range map[string]func(*world){
		"disk full": func(w *world) {
			w.db.outcome = make(chan error, 1)
			w.db.outcome <- errors.New("disk full")
		},
		"deadline exceeded": func(w *world) { w.db.outcome = make(chan error) },
		"was cancelled":     func(w *world) { w.db.waitCancelled = true },
	} {
		inWorld(t, func(w *world) {
			w.pipeline.Timeouts.Statement = time.Second
			sabotage(w)
			w.start()
			w.transaction(100, "a1")
			w.acknowledge("a1")
			w.tick(2)
			want(w, message+": pipelines that have ended", len(w.ended), 1)
			if err := w.end(); err == nil || !strings.Contains(err.Error(), message) {
				w.Errorf("got %v, want %q", err, message)
			}
			w.wantConfirmed(0)
		})
	}
}

func TestConfirmationWaitsForTheStandbyToHaveTheLedgerWrite(t *testing.T) {
	inWorld(t, func(w *world) {
		w.db.standbys.Replicated = 500
		w.start()
		w.transaction(100, "a1")
		w.acknowledge("a1")
		w.tick(3)
		w.wantListed("a1")
		w.wantConfirmed(0)

		w.db.standbys.Replicated = w.db.standbys.Flushed
		w.tick(1)
		w.wantConfirmed(100 + commitSize)
	})
}

func TestRefusedEventIsParkedAndHoldsItsKeyUntilItIsRetried(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1", "a2")
		w.refuse("a1", "a2")
		w.transaction(200, "a3", "b1")
		w.wantInFlight("b1")
		w.acknowledge("b1")
		w.tick(1)
		want(w, "parked", idsOf(w.db.parked), "a1 a2 a3")
		w.wantConfirmed(200 + commitSize)

		w.request("a1", event.Retry)
		w.wantInFlight("a1 a2 a3")
		w.acknowledge("a1", "a2", "a3")
		want(w, "parked", idsOf(w.db.parked), "")
		w.wantListed("b1 a1 a2 a3")
	})
}

func TestParkedEventHoldsItsKeyAfterARestartUntilItIsDiscarded(t *testing.T) {
	var parked []*event.Record
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.refuse("a1")
		parked = w.db.parked
	})
	inWorld(t, func(w *world) {
		w.db.parked = parked
		w.start()
		w.transaction(200, "a2")
		w.wantInFlight("")
		w.request("a1", event.Discard)
		w.wantInFlight("a2")
	})
}

func TestCleanStopRecordsWhatIsInFlightAndReadsNoMore(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.stop()
		w.transaction(200, "b1")
		w.wantInFlight("a1")

		w.acknowledge("a1")
		want(w, "pipelines that have ended without waiting for a tick", len(w.ended), 1)
		w.wantEnd(errStopped)
		w.wantListed("a1")
		w.wantConfirmed(100 + commitSize)
	})
}

func TestStopGivesUpOnASilentBrokerAndConfirmsOnlyWhatItAcknowledged(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.transaction(200, "b1")
		w.acknowledge("a1")
		began := time.Now()
		w.stop()
		w.wantEnd(errStopped)
		want(w, "time to stop", time.Since(began), w.pipeline.Timeouts.StopWaiting)
		w.wantConfirmed(100 + commitSize)
	})
}

func TestPublisherProblemStopsThePipelineAndKeepsItsLastReport(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.reply(fakeReply{publish.Report{Acknowledged: w.take("a1")}, errors.New("another cluster")})
		_, marked := errors.AsType[PublisherError](w.end())
		want(w, "marked as the publisher's", marked, true)
		w.wantListed("a1")
	})
}

func TestOnlyAPreemptiblePipelineHandsOver(t *testing.T) {
	for preemptible, cause := range map[bool]error{true: ErrHandover, false: errStopped} {
		inWorld(t, func(w *world) {
			w.job.Preemptible = preemptible
			w.start()
			w.db.signals.Handovers++
			w.tick(2)
			w.stop()
			w.wantEnd(cause)
		})
	}
}

func TestRowsFromTheTableGoBetweenTransactions(t *testing.T) {
	inWorld(t, func(w *world) {
		rows := []event.Event{tableRow("t1"), tableRow("t2")}
		w.hooks.TableRows = func() (taken []event.Event) {
			taken, rows = rows, nil
			return taken
		}
		w.start()
		w.begin(100)
		w.insert("a1")
		w.keepalive(900)
		w.insert("a2")
		w.commit(100)
		w.transaction(200, "a3")

		w.wantInFlight("a1 a2 t1 t2 a3")
		for i, record := range w.broker.inFlight[1:] {
			want(w, record.ID+" has a higher position", w.broker.inFlight[i].Position.Before(record.Position), true)
		}
	})
}

func TestDrainEndsAtItsLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.job.Mode, w.job.Source = Drain, FromStream(w.job.Reader, 200, StreamHooks{})
		w.start()
		w.transaction(100, "a1")
		w.transaction(200, "a2")
		w.wantInFlight("a1")
		w.acknowledge("a1")
		w.wantEnd(nil)
		w.wantConfirmed(200)
	})
}

func TestBackfillListsItsRowsAndMovesNeitherHeadNorSlot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.job = Job{Mode: Backfill, Source: func(ctx context.Context, feed *Feed) error {
			row := tableRow("t1")
			row.Position.LSN = 99
			return feed.Add(ctx, row)
		}}
		w.start()
		w.acknowledge("t1")
		w.wantEnd(nil)
		w.wantListed("t1")
		want(w, "the head's next position", w.db.progress.Next, event.Position{})
	})
}

func TestWaitsReachTheMonitorAndTheHead(t *testing.T) {
	inWorld(t, func(w *world) {
		wantWaits := func(monitor, head Wait) {
			w.Helper()
			w.tick(3)
			delivery, _ := w.job.Monitor.Snapshot()
			want(w, "the monitor's wait", delivery.WaitingFor, monitor)
			want(w, "the head's wait", Wait(w.db.delay.For), head)
		}
		w.start()
		w.transaction(100, "a1")
		wantWaits(ForBroker, ForBroker)
		w.db.outcome = make(chan error)
		w.acknowledge("a1")
		wantWaits(ForLedger, ForBroker)
		close(w.db.outcome)
		wantWaits("", "")
	})
}

func TestDebugLogFollowsEventsWithoutKeysOrPayloads(t *testing.T) {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo} {
		inWorld(t, func(w *world) {
			w.level.Set(level)
			w.start()
			w.transaction(100, "a1")
			w.refuse("a1")
			w.request("a1", event.Retry)
			w.acknowledge("a1")
			for _, message := range []string{"read a batch", "the broker answered", "wrote the ledger", "retrying parked events", "confirmed the slot"} {
				want(w, message+" is logged at "+level.String(), strings.Contains(w.logged.String(), message), level == slog.LevelDebug)
			}
			want(w, "a key or a payload is logged", strings.Contains(w.logged.String(), "planted"), false)
		})
	}
}

// countingHandler counts how often the logger is asked anything.
type countingHandler struct {
	slog.Handler
	calls *int
}

func (h countingHandler) Enabled(ctx context.Context, level slog.Level) bool {
	*h.calls++
	return h.Handler.Enabled(ctx, level)
}

func TestEventsMakeNoCallToTheLoggerWhenDebugIsOff(t *testing.T) {
	inWorld(t, func(w *world) {
		var calls int
		w.pipeline.Log = slog.New(countingHandler{w.pipeline.Log.Handler(), &calls})
		w.start()
		atStart := calls
		w.transaction(100, "a1")
		w.acknowledge("a1")
		w.tick(1)
		w.wantConfirmed(100 + commitSize)
		want(w, "calls to the logger", calls, atStart)
	})
}
