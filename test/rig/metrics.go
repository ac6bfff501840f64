//go:build servers

package rig

import (
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// ListeningRelay is `run --listen`, on a port of the system's choice.
type ListeningRelay struct {
	*Process
	// Address is the host and port on which it listens.
	Address string
}

// StartListening starts a relay that serves metrics, and waits only until it listens.
func (r *Rig) StartListening(flags ...string) ListeningRelay {
	r.T.Helper()
	process := r.Start(append([]string{"run", "--listen", "127.0.0.1:0"}, flags...)...)
	address, _ := process.WaitLog("serving metrics and health")["address"].(string)
	return ListeningRelay{process, address}
}

// Metric is the first series of that name that has the given labels, or NaN if there is none.
func (l ListeningRelay) Metric(name string, labels ...string) float64 {
	l.T.Helper()
	_, page, err := Fetch(l.T, http.MethodGet, "http://"+l.Address+"/metrics")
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

// WaitMetric waits until Metric has the wanted value.
func (l ListeningRelay) WaitMetric(want float64, name string, labels ...string) {
	l.T.Helper()
	Eventually(l.T, name+" "+strings.Join(labels, ",")+" is "+strconv.FormatFloat(want, 'g', -1, 64), func() bool {
		return l.Metric(name, labels...) == want
	})
}

// WantHealthy asks both probes, of which only /readyz may fail.
func (l ListeningRelay) WantHealthy(ready bool) {
	l.T.Helper()
	for path, passes := range map[string]bool{"/healthz": true, "/readyz": ready} {
		status, body, err := Fetch(l.T, http.MethodGet, "http://"+l.Address+path)
		Must(l.T, err)
		if (status == http.StatusOK) != passes {
			l.T.Errorf("%s gives %d %s", path, status, body)
		}
	}
}

// Fetch makes an HTTP request without a body. The error is for a server that does not answer.
func Fetch(t testing.TB, method, url string) (status int, body string, err error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	Must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}
