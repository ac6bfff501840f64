//go:build servers

package e2e

import (
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

// listeningRelay is `run --listen`, on a port of the system's choice.
type listeningRelay struct {
	*Process
	address string
}

func startListening(r *Rig, flags ...string) listeningRelay {
	r.T.Helper()
	process := r.Start(append([]string{"run", "--listen", "127.0.0.1:0"}, flags...)...)
	address, _ := process.WaitLog("serving metrics and health")["address"].(string)
	return listeningRelay{process, address}
}

func fetchPage(t testing.TB, url string) (status int, body string, err error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	Must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// metric is the first series of that name that has the given labels, or NaN if there is none.
func (l listeningRelay) metric(name string, labels ...string) float64 {
	l.T.Helper()
	_, page, err := fetchPage(l.T, "http://"+l.address+"/metrics")
	Must(l.T, err)
	for line := range strings.Lines(page) {
		series, text, _ := strings.Cut(strings.TrimSpace(line), "} ")
		if strings.HasPrefix(series, "cdcrelay_"+name+"{") && strings.Contains(series, strings.Join(labels, ",")) {
			value, err := strconv.ParseFloat(text, 64)
			Must(l.T, err)
			return value
		}
	}
	return math.NaN()
}

func (l listeningRelay) waitMetric(want float64, name string, labels ...string) {
	l.T.Helper()
	Eventually(l.T, name+" "+strings.Join(labels, ",")+" is "+strconv.FormatFloat(want, 'g', -1, 64), func() bool {
		return l.metric(name, labels...) == want
	})
}

// wantHealthy asks both probes, of which only /readyz may fail.
func (l listeningRelay) wantHealthy(ready bool) {
	l.T.Helper()
	for path, passes := range map[string]bool{"/healthz": true, "/readyz": ready} {
		status, body, err := fetchPage(l.T, "http://"+l.address+path)
		Must(l.T, err)
		if (status == http.StatusOK) != passes {
			l.T.Errorf("%s gives %d %s", path, status, body)
		}
	}
}
