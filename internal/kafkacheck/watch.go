package kafkacheck

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
	"cdcrelay/publish/kafka"
)

var watchInterval = timescale.Of(10 * time.Second)

const (
	// saveInterval keeps the WAL of the saved ends small beside the ledger's, however many topics there are. Nothing depends
	// on the latest being saved, since a relay that starts reads the later entries too.
	saveInterval   = 5 * time.Minute
	remindInterval = 10 * time.Minute
	// statementLimit ends a round whose connection has gone silent.
	statementLimit = 3 * time.Minute

	mendFix = "list them with `cdcrelay verify --kafka`, and send them again with `cdcrelay replay --only-missing`"
)

// Watch notices, beside one session of the relay, that a topic was deleted, made anew or cut short. It records that in
// Postgres, where `status` and the metrics find it. It needs only the Describe right, which Write implies.
type Watch struct {
	Config config.Config
	Log    *slog.Logger
	// Ledger has the session's claim. The Watch does not use its connection.
	Ledger    *store.Store
	ClusterID string

	reader *kafka.Reader
	// ends is nil until the saved ones have been read.
	ends *ends
	// mends is the EndsVersion.Mends of that time.
	mends   int64
	savedAt time.Time
	// logged are the reports that stood at remindedAt, or have been made since.
	logged     []store.TopicLoss
	remindedAt time.Time
}

// Run watches until ctx ends. It logs its failures and tries again, since none of them affects delivery.
func (w *Watch) Run(ctx context.Context) {
	// The publisher already logs what is wrong with the way to Kafka.
	reader, err := kafka.NewReader(w.Config.KafkaOptions(slog.New(slog.DiscardHandler), w.ClusterID))
	if err != nil {
		return // The publisher fails on the same options.
	}
	w.reader, w.savedAt = reader, time.Now()
	defer reader.Close()
	warning := rate.Sometimes{Interval: remindInterval}
	for {
		err := database.WithStore(ctx, w.Config, func(own *store.Store) error {
			// The last connection may have broken between two parts of an entry, so its reading cannot be taken up.
			w.ends = nil
			ledger := w.Ledger.On(own.Conn())
			return poll.Until(ctx, watchInterval, func() (bool, error) { return false, w.runOnce(ctx, ledger) })
		})
		// A failure that also ends the session is the session's to report.
		if errors.Is(err, store.ErrSuperseded) || poll.Sleep(ctx, watchInterval) != nil {
			return
		}
		warning.Do(func() {
			w.Log.Warn("the topics cannot be watched for lost events; delivery goes on", "error", err.Error())
		})
	}
}

// runOnce reads the ledger before it asks Kafka, so that Kafka had acknowledged every offset that its answer is compared with.
func (w *Watch) runOnce(ctx context.Context, ledger *store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	grew, err := w.readLedger(ctx, ledger)
	if err != nil {
		return err
	}
	noted := w.noteTopics(ctx)
	w.askKafka(ctx)
	// Saving only after new events keeps a relay at rest from writing WAL.
	if noted || len(w.ends.losses) > 0 || grew && time.Since(w.savedAt) >= saveInterval {
		if err := w.save(ctx, ledger); err != nil && !errors.Is(err, store.ErrMended) {
			return err
		}
	}
	return w.remind(ctx, ledger)
}

func (w *Watch) readLedger(ctx context.Context, ledger *store.Store) (grew bool, err error) {
	version, err := ledger.EndsVersion(ctx)
	if err != nil {
		return false, err
	}
	if w.ends == nil || version.Mends != w.mends {
		saved, err := ledger.TopicEnds(ctx)
		if err != nil {
			return false, err
		}
		w.ends, w.mends = newEnds(saved, version.Seq), version.Mends
		// Once later entries have been saved, so have the first release's topics.
		if version.Seq == 0 {
			unlocated, err := ledger.UnlocatedTopics(ctx)
			if err != nil {
				return false, err
			}
			w.ends.expect(unlocated)
		}
	}
	before := w.ends.seq
	err = ledger.EachEntryInOrder(ctx, before, func(entry *store.EntryLocations) {
		w.ends.beginPart(entry.Seq)
		for i := range entry.Len() {
			w.ends.add(entry.At(i))
		}
	})
	return w.ends.seq > before, err
}

// noteTopics asks for the ids of the topics that the first release wrote to, so that it shows if one is made anew from now on.
// It reports whether there is an id to save, and leaves a failure to the next round.
func (w *Watch) noteTopics(ctx context.Context) (noted bool) {
	if len(w.ends.unnoted) == 0 {
		return false
	}
	topics := slices.Collect(maps.Keys(w.ends.unnoted))
	logs, err := w.reader.Logs(ctx, topics)
	if err != nil {
		return false
	}
	for _, name := range topics {
		noted = w.ends.note(name, logs[name]) || noted
	}
	return noted
}

// askKafka believes a loss only if another broker still shows it after a pause. It leaves a failure to the next round.
func (w *Watch) askKafka(ctx context.Context) {
	topics := w.ends.existing()
	logs, err := w.reader.Logs(ctx, topics)
	if err != nil {
		return
	}
	topics = slices.DeleteFunc(topics, func(name string) bool { return w.ends.judge(name, logs[name]) == "" })
	if len(topics) == 0 || poll.Sleep(ctx, retryPause) != nil {
		return
	}
	w.reader.AskAnotherBroker()
	if logs, err = w.reader.Logs(ctx, topics); err != nil {
		return
	}
	for _, name := range topics {
		w.ends.accept(name, logs[name])
	}
}

func (w *Watch) save(ctx context.Context, ledger *store.Store) error {
	oldest, err := ledger.OldestPublished(ctx)
	if err != nil {
		return err
	}
	if oldest == nil {
		oldest = new(w.ends.seq + 1)
	}
	changed, losses := w.ends.unsaved()
	if err := ledger.SaveTopicEnds(ctx, changed, losses, store.EndsVersion{Seq: w.ends.seq, Mends: w.mends}, *oldest); err != nil {
		return err
	}
	for _, loss := range losses {
		if loss.Seq < *oldest {
			w.Log.Warn("a topic has lost its records, and the ledger no longer lists any of its events", "topic", loss.Topic, "finding", loss.Finding)
		}
	}
	w.ends.saved(*oldest)
	w.savedAt = time.Now()
	return nil
}

// remind logs each new report, all of them again now and then, and the end of each.
func (w *Watch) remind(ctx context.Context, ledger *store.Store) error {
	standing, err := ledger.Losses(ctx)
	if err != nil {
		return err
	}
	again := time.Since(w.remindedAt) >= remindInterval
	if again {
		w.remindedAt = time.Now()
	}
	logged := map[string]time.Time{}
	for _, loss := range w.logged {
		logged[loss.Topic] = loss.NoticedAt
	}
	for _, loss := range standing {
		if again || !logged[loss.Topic].Equal(loss.NoticedAt) {
			w.Log.Error("Kafka has lost events that it acknowledged", "topic", loss.Topic, "finding", loss.Finding,
				"cause", Finding(loss.Finding).Explain(), "fix", mendFix)
		}
		delete(logged, loss.Topic)
	}
	for topic := range logged {
		w.Log.Info("the report of lost events has ended", "topic", topic)
	}
	w.logged = standing
	return nil
}

// LossProblem puts the relay's reports into words, or is nil if there are none.
func LossProblem(losses []store.TopicLoss) *problem.Error {
	if len(losses) == 0 {
		return nil
	}
	var others string
	if len(losses) > 1 {
		others = ", and in " + display.Count(len(losses)-1, "more topic", "more topics")
	}
	return problem.New(problem.Setup, "Kafka has lost events that it acknowledged, in %s (%s)%s", losses[0].Topic, Finding(losses[0].Finding).Explain(), others).
		WithFix(mendFix)
}
