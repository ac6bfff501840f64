package pipeline

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cdcrelay/event"
)

func TestFloodOfParkedEventsIsSummedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(slog.NewTextHandler(&out, nil))
		var parking parkingLog
		park := func(id string, cause event.Cause, times int) {
			for range times {
				parking.note(log, event.Changes{Parked: []*event.Record{{ID: id, Fault: &event.Fault{Cause: cause}}}})
			}
		}

		park("waiting", event.Held, 1000)
		park("large", event.TooLarge, 1000)
		parking.summarize(log, 2000)
		park("later", event.TooLarge, 1)
		park("waiting", event.Held, 5)
		time.Sleep(time.Second)
		parking.summarize(log, 2006)

		for text, want := range map[string]int{"=waiting": 0, "=large": namedPerPeriod, "events=1990": 1, "=later": 1, "events=5": 0} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is logged %d times, want %d", text, got, want)
			}
		}
		time.Sleep(parkingLogPeriod - time.Second)
		if parking.summarize(log, 2006); !strings.Contains(out.String(), "events=5") {
			t.Errorf("the last events are never counted:\n%s", &out)
		}
	})
}
