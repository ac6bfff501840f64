package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/relay"
	"cdcrelay/internal/store"
)

func get(t *testing.T, path string, now relay.Activity, last sample) *httptest.ResponseRecorder {
	t.Helper()
	handler := newHandler(config.Config{Database: "shop", Slot: "s"}, "v1", func() relay.Activity { return now }, func() sample { return last }, newLatency())
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return response
}

func sampleAged(age time.Duration) sample {
	at := time.Now().Add(-age)
	return sample{wal: store.WALUse{Usable: true, Safe: new(int64(1))}, walAt: at, parkedAt: at}
}

func fullPage(t *testing.T) string {
	t.Helper()
	return get(t, "/metrics", relay.Activity{Role: relay.Active, Topics: []pipeline.TopicCount{{Topic: "orders"}}}, sampleAged(0)).Body.String()
}

func readRepositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	if problems, err := promlint.New(strings.NewReader(fullPage(t))).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v, %v", problems, err)
	}
}

func TestEveryMetricThatIsNamedIsExported(t *testing.T) {
	page := fullPage(t)
	for _, path := range []string{"deploy/prometheus/rules.yml", "deploy/grafana/cdcrelay.json", "docs/operations.md", "docs/metrics.md"} {
		names := regexp.MustCompile(`cdcrelay_\w+`).FindAllString(readRepositoryFile(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(page, "\n"+name+"{") && !strings.Contains(page, "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which is not exported", path, name)
			}
		}
	}
}

func TestEveryMetricAndAlertIsDocumented(t *testing.T) {
	reference := readRepositoryFile(t, "docs/metrics.md")
	docs, rules := readRepositoryFile(t, "docs/operations.md"), readRepositoryFile(t, "deploy/prometheus/rules.yml")
	for _, match := range regexp.MustCompile(`# TYPE (cdcrelay_\w+)`).FindAllStringSubmatch(fullPage(t), -1) {
		if !strings.Contains(reference, "\n| `"+match[1]+"` |") {
			t.Errorf("%s has no row", match[1])
		}
	}
	links := regexp.MustCompile(`runbook_url: docs/operations.md#(\S+)`).FindAllStringSubmatch(rules, -1)
	if alerts := strings.Count(rules, "- alert:"); len(links) != alerts {
		t.Errorf("%d alerts have %d links", alerts, len(links))
	}
	for _, link := range links {
		if !strings.Contains(strings.ToLower(docs), "\n### "+strings.ReplaceAll(link[1], "-", " ")+"\n") {
			t.Errorf("#%s has no section", link[1])
		}
	}
}

func TestOldFiguresVanish(t *testing.T) {
	for age, fresh := range map[time.Duration]bool{10 * time.Second: true, 16 * time.Second: false} {
		page := get(t, "/metrics", relay.Activity{Role: relay.Active}, sampleAged(age)).Body.String()
		for _, name := range []string{"lag_seconds", "slot_lag_bytes", "slot_retained_wal_bytes", "slot_safe_wal_bytes", "dead_letters"} {
			if strings.Contains(page, "cdcrelay_"+name) != fresh {
				t.Errorf("at %s, %s is exported: %t", age, name, !fresh)
			}
		}
		if want := fmt.Sprintf(`cdcrelay_database_up{database="shop",slot="s"} %g`, flag(fresh)); !strings.Contains(page, want) {
			t.Errorf("at %s, the page lacks %s", age, want)
		}
	}
}

func TestHealthAndReadiness(t *testing.T) {
	const passes, fails = http.StatusOK, http.StatusServiceUnavailable
	for _, c := range []struct {
		now            relay.Activity
		healthy, ready int
	}{
		{relay.Activity{Role: relay.Connecting}, passes, fails},
		{relay.Activity{Role: relay.StandingBy}, passes, passes},
		{relay.Activity{Role: relay.Recovering}, passes, passes},
		{relay.Activity{Role: relay.Blocked, Block: relay.ByGap}, passes, passes},
		{relay.Activity{Role: relay.Blocked, Block: relay.ByBroker}, passes, fails},
		{relay.Activity{Role: relay.Blocked, Block: relay.ByPostgres}, passes, fails},
		{relay.Activity{Role: relay.Active, Delivery: pipeline.Delivery{At: time.Now(), WaitingFor: pipeline.ForBroker}}, passes, passes},
		{relay.Activity{Role: relay.Active, Delivery: pipeline.Delivery{At: time.Now().Add(-2 * wedgedAfter)}}, fails, passes},
	} {
		healthy, ready := get(t, "/healthz", c.now, sample{}).Code, get(t, "/readyz", c.now, sample{}).Code
		if healthy != c.healthy || ready != c.ready {
			t.Errorf("%s %s: /healthz %d, /readyz %d", c.now.Role, c.now.Block, healthy, ready)
		}
	}
}

func TestTrailTurnsPositionsIntoSeconds(t *testing.T) {
	var marks lsnHistory
	start := time.Now()
	for second, step := range []struct {
		flushed, settled event.LSN
		behind           int
	}{
		{10, 10, 0}, {10, 10, 0}, // at rest
		{20, 10, 0}, {30, 10, 1}, {30, 10, 2}, // stuck
		{40, 20, 2}, {50, 50, 0}, // catching up
		{60, 50, 0}, {5, 5, 0}, // restored
	} {
		if got := marks.advance(start.Add(time.Duration(second)*time.Second), step.flushed, step.settled); got != time.Duration(step.behind)*time.Second {
			t.Errorf("second %d: %s behind, want %d s", second, got, step.behind)
		}
	}
}

func TestTrailStaysSmallThroughALongStall(t *testing.T) {
	var marks lsnHistory
	start := time.Now()
	for i := range 5 * maxHistory {
		elapsed := time.Duration(i) * time.Second
		if got := marks.advance(start.Add(elapsed), event.LSN(i+1), 0); got != elapsed || len(marks) > maxHistory {
			t.Fatalf("after %s: %s behind, with %d marks", elapsed, got, len(marks))
		}
	}
}
