//go:build servers

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func prometheusCommand(t testing.TB, tool string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := stack.PrometheusTool(tool)
	Must(t, err)
	return exec.CommandContext(t.Context(), path, args...)
}

func deployFile(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/" + name)
	Must(t, err)
	return string(text)
}

// startPrometheus returns the URL of the API of a Prometheus that scrapes the target each second.
func startPrometheus(t testing.TB, rules, target string) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.WriteFile(filepath.Join(dir, "rules.yml"), []byte(rules), 0o600))
	Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yml]
scrape_configs: [{job_name: relay, static_configs: [{targets: [%q]}]}]`, target), 0o600))
	port, err := stack.FreePort()
	Must(t, err)
	address := fmt.Sprintf("127.0.0.1:%d", port)

	var log Output
	cmd := prometheusCommand(t, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	cmd.Dir, cmd.Stderr = dir, &log
	process, err := stack.StartProcess(cmd)
	Must(t, err)
	t.Cleanup(func() {
		if process.Kill(); t.Failed() {
			t.Logf("log of Prometheus:\n%s", LastLines(log.String(), 10))
		}
	})
	api := "http://" + address + "/api/v1/"
	Eventually(t, "Prometheus has scraped the relay", func() bool {
		_, body, _ := Fetch(t, http.MethodGet, api+"query?query=cdcrelay_active")
		return gjson.Get(body, "data.result.0.value.1").String() == "1"
	})
	return api
}

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	if out, err := prometheusCommand(t, "promtool", "test", "rules", "../../deploy/prometheus/rules_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestAlertsFireOnARealPrometheusWithShorterWaits(t *testing.T) {
	t.Parallel()
	shorter := strings.NewReplacer("vector(60)", "vector(3)", "for: 1m", "for: 2s")
	wantAlertsToFire(t, shorter.Replace(deployFile(t, "prometheus/rules.yml")), Patience)
}

func wantAlertsToFire(t *testing.T, rules string, limit time.Duration) {
	t.Helper()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	relay := r.StartListening()
	r.Insert("order", "a", `1`)
	relay.WaitMetric(1, "events_published_total")
	api := startPrometheus(t, rules, relay.Address)
	waitFiring := func(want ...string) {
		t.Helper()
		Within(t, limit, fmt.Sprint("exactly these alerts fire: ", want), func() bool {
			_, body, err := Fetch(t, http.MethodGet, api+"alerts")
			Must(t, err)
			var firing []string
			for _, alert := range gjson.Get(body, `data.alerts.#(state=="firing")#`).Array() {
				if !strings.Contains(alert.Get("annotations.summary").String(), r.Name+" (slot "+r.Slot+")") {
					t.Fatalf("the alert does not name the database and the slot: %s", alert)
				}
				firing = append(firing, alert.Get("labels.alertname").String())
			}
			slices.Sort(firing)
			return slices.Equal(firing, want)
		})
	}
	waitFiring()

	r.KafkaLink.Hold()
	r.Insert("order", "a", `2`)
	waitFiring("CdcrelayStalled")
	r.KafkaLink.Heal()
	bad := r.InsertBadHeaders("order", "bad")
	waitFiring("CdcrelayDeadLetters")
	wantDashboardAnswered(t, api)
	r.MustRun("dlq", "discard", "--yes", bad)
	waitFiring()
}

func wantDashboardAnswered(t *testing.T, api string) {
	t.Helper()
	variables := strings.NewReplacer("$job", "relay", "$database", ".*", "$slot", ".*", "$__rate_interval", "5m")
	mayBeEmpty := []string{"WAL left before the slot is lost", "Blocked instances", "Waiting for"}
	panels := gjson.Get(deployFile(t, "grafana/cdcrelay.json"), "panels").Array()
	if len(panels) == 0 {
		t.Error("the dashboard has no panels")
	}
	for _, panel := range panels {
		title, query := panel.Get("title").String(), variables.Replace(panel.Get("targets.0.expr").String())
		Eventually(t, "the panel has data: "+title, func() bool {
			status, body, err := Fetch(t, http.MethodGet, api+"query?query="+url.QueryEscape(query))
			if err != nil || status != http.StatusOK {
				t.Fatalf("%s: %v %s", title, err, body)
			}
			return gjson.Get(body, "data.result.#").Int() > 0 || slices.Contains(mayBeEmpty, title)
		})
	}
}
