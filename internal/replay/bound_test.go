package replay

import (
	"testing"
	"time"

	"cdcrelay/event"
)

var testNow = time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC)

func TestTimesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"2026-03-14T09:00:00Z":            "2026-03-14T09:00:00Z",
		"2026-03-14t09:00:00.5z":          "2026-03-14T09:00:00.5Z",
		"2026-03-14T09:00:00+05:30":       "2026-03-14T03:30:00Z",
		" 2026-03-14 09:00:00.123456+01 ": "2026-03-14T08:00:00.123456Z",
		"2026-03-14 09:00:00 -0800":       "2026-03-14T17:00:00Z",
		"2026-03-14 09:00:00 UTC\r\n":     "2026-03-14T09:00:00Z",
		"2026-03-14 09:00":                "2026-03-14T09:00:00Z",
		"2026-03-14":                      "2026-03-14T00:00:00Z",
		"2h":                              "2026-03-14T10:00:00Z",
		"1 day ago":                       "2026-03-13T12:00:00Z",
	} {
		bound, err := ParseBound(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := formatTime(*bound.moment(testNow, false)); got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	}
}

func TestDateEndsARangeAtItsLastMicrosecond(t *testing.T) {
	bound, _ := ParseBound("2026-02-28")
	if got := formatTime(*bound.moment(testNow, true)); got != "2026-02-28T23:59:59.999999Z" {
		t.Errorf("got %s", got)
	}
}

func TestPositionsTakeAnEpochAndAnIndex(t *testing.T) {
	for text, want := range map[string]Bound{
		"16/b374d848": {kind: atPosition, position: event.Position{LSN: 0x16B374D848}},
		"2:0/10#7":    {kind: atPosition, position: event.Position{Epoch: 2, LSN: 16, Index: 7}, hasEpoch: true, hasIndex: true},
		"Earliest":    {kind: earliest},
	} {
		if got, err := ParseBound(text); err != nil || got != want {
			t.Errorf("%q is %+v, %v", text, got, err)
		}
	}
}

func TestDoubtfulBoundsAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "0", "1773478800", "-2h", "1M", "03/14/2026", "2026-02-30", "2026-03-14 25:00", "2026-03-14 09:00 CET", "09:00",
		"1/123456789", "FFFFFFFF/0", "0/1#4294967296", "4294967296:0/1", "latest",
	} {
		if bound, err := ParseBound(text); err == nil {
			t.Errorf("%q was read as %+v", text, bound)
		}
	}
}

// What the output shows as the range must mean the same when it is pasted back.
func FuzzBoundReadsBackAsItIsShown(f *testing.F) {
	for _, seed := range []string{"16/B374D848", "1:0/A#3", "2026-03-14 09:00:00.25+01", "9999-12-31T23:59-12", "2026-03-14", "1d12h", "earliest"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bound, err := ParseBound(text)
		if err != nil {
			return
		}
		if moment := bound.moment(testNow, true); moment != nil {
			if again, err := ParseBound(formatTime(*moment)); err != nil || !again.time.Equal(*moment) {
				t.Errorf("%q is shown as %s, which reads as %+v, %v", text, formatTime(*moment), again, err)
			}
		} else if shown := formatPosition(bound.position, 1); bound.position.Index != endOfTime.Index {
			if again, err := ParseBound(shown); err != nil || again.position != bound.position {
				t.Errorf("%q is shown as %s, which reads as %+v, %v", text, shown, again, err)
			}
		}
	})
}
