//go:build servers

package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func waitForRegistry(r *Rig, cause event.WaitCause) {
	r.T.Helper()
	Eventually(r.T, "status names the cause "+string(cause), func() bool {
		wait := r.Status().WaitingFor
		return wait != nil && wait.For == "registry" && wait.Cause == cause
	})
}

func TestAnOutageOfTheRegistryParksNothing(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Env["CDCRELAY_DELIVERY"] = delivery
			link := r.UseRegistry()
			registerCounter(r, "order")
			registerCounter(r, "refund")
			r.MustRun("init")
			relay := r.StartRelay()
			r.Insert("order", "a", `{"n": 1}`)
			r.WaitPublished(1)

			link.Refuse()
			r.Insert("order", "a", `{"n": 2}`)
			r.WaitPublished(2)
			second := registerCounter(r, "order", "m")
			r.Insert("refund", "a", `{"n": 3}`)
			newer := r.Insert("order", "a", `{"n": 4, "m": 1}`)
			r.Insert("order", "a", `{"n": 5}`)
			waitForRegistry(r, event.RegistryUnreachable)

			// The spool frees the slot in this outage too.
			mustSpool(r, 3)
			relay.Stop()
			relay = r.StartRelay()
			link.Heal()
			r.CompleteEncoded()
			relay.Stop()
			wantSchemaIDs(r, newer, second)
			r.WantParkedGroups()
		})
	}
}

func TestAMissingSubjectIsLikeAMissingTopic(t *testing.T) {
	t.Parallel()
	r := New(t, Options{ShortTimeouts: true})
	r.UseRegistry()
	registerCounter(r, "order")
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("refund", "a", `{"n": 1}`)
	r.Insert("refund", "a", `{"n": 2}`)
	r.Insert("invoice", "a", `{"n": 3}`)
	r.Insert("order", "a", `{"n": 4}`)
	r.WaitPublished(1)
	relay.WaitStderr("events wait for a schema")
	r.WaitParked(3)
	r.WantParkedGroups("subject_missing refund 1+1", "subject_missing invoice 1+0")

	registerCounter(r, "invoice")
	r.WaitParked(2)
	relay.Stop()
	registerCounter(r, "refund")
	r.StartRelay()
	r.CompleteEncoded()
	r.WaitParked(0)
}

func TestANewVersionIsNoticedAndMendsAParkedEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{ShortTimeouts: true})
	r.UseRegistry()
	first := registerCounter(r, "order", "old")
	r.MustRun("init")
	r.StartRelay()
	unfit := r.Insert("order", "a", `{"n": 1, "new": 1}`)
	r.Insert("order", "a", `{"n": 2}`)
	r.WaitParked(2)
	r.AskDLQ(1, "failed schema_mismatch, held 1", "retry", "--all")

	second := registerCounter(r, "order", "new")
	r.AskDLQ(0, "published 2", "retry", "--all")
	backlog := r.Insert("order", "a", `{"n": 3, "old": 1}`)
	r.CompleteEncoded()
	wantSchemaIDs(r, unfit, second)
	wantSchemaIDs(r, backlog, first)

	// These events fit the cached version, so only its age makes the relay ask again.
	third := registerCounter(r, "order", "new", "newer")
	Within(t, r.Timeout(time.Minute)+Patience/3, "events go under the third version", func() bool {
		id := r.Insert("order", "a", `{"n": 4}`)
		r.WaitPublished(len(r.Outbox()))
		return slices.Equal(schemaIDsOf(r, id), []int{third})
	})
}

func TestReplayVerifyAndRecoveryOutliveASchemaVersion(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	link := r.UseRegistry()
	first := registerCounter(r, "order", "old")
	r.MustRun("init")
	relay := r.StartRelay()
	fitsBoth, fitsFirst := r.Insert("order", "a", `{"n": 1}`), r.Insert("order", "a", `{"n": 2, "old": 1}`)
	r.WaitPublished(2)
	relay.Stop()

	second := registerCounter(r, "order", "new")
	r.DropSlot()
	missed := r.Insert("order", "a", `{"n": 3}`)
	r.MustRecover(1)
	r.CompleteEncoded()
	wantSchemaIDs(r, missed, second)
	r.Verify(0, "--kafka")

	link.Refuse()
	r.MustExit(1, []string{"cannot be reached"}, "replay", "--from", "earliest")
	link.Heal()
	if replayed := r.Replay("--from", "earliest"); replayed.Events != 3 || replayed.Changed != 0 {
		t.Errorf("replay reports %+v", replayed)
	}
	wantSchemaIDs(r, fitsBoth, first, second)
	wantSchemaIDs(r, fitsFirst, first, first)
	r.Verify(0, "--kafka")

	// The checksum leaves out the encoded value, and must still notice another payload.
	r.Exec(`UPDATE outbox SET payload = '{"n": 9}' WHERE id = $1`, fitsBoth)
	r.MustExit(1, []string{"--allow-changed"}, "replay", "--from", "earliest")
	r.MustExit(1, []string{fitsBoth}, "verify")
}

func TestExactlyOnceRepeatsNothingUnderANewSchemaVersion(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	r.UseRegistry()
	registerCounter(r, "order")
	relay := r.StartRelay()
	r.Insert("order", "first", `{"n": 0}`)
	r.WaitPublished(1)
	r.KillBeforeLedger(relay, func() {
		r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT 'order', 'key-' || n % 20, 'Tested', jsonb_build_object('n', n) FROM generate_series(1, 500) n`)
	}, 501)

	second := registerCounter(r, "order", "m")
	relay = r.StartRelay()
	last := r.Insert("order", "last", `{"n": 0}`)
	r.WaitPublished(502)
	relay.Stop()
	r.CompleteEncoded()
	wantSchemaIDs(r, last, second)
	r.Verify(0)
}

func TestRegistryLoginsWorkOverTLSAndCanBeRotated(t *testing.T) {
	t.Parallel()
	for name, login := range map[string]struct {
		header string
		env    map[string]string
	}{
		"basic":  {"Basic cmVsYXk6aHVudGVyMg==", map[string]string{"CDCRELAY_REGISTRY_PASSWORD_FILE": "secret"}},
		"bearer": {"Bearer hunter2", map[string]string{"CDCRELAY_REGISTRY_TOKEN_FILE": "secret"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.UseRegistry()
			registerCounter(r, "order")
			address, caPEM := startGuardedRegistry(r, login.header)
			folder := writeContractFiles(t, map[string]string{"ca": caPEM, "secret": "expired-secret\n"})
			for variable, file := range login.env {
				r.Env[variable] = filepath.Join(folder, file)
			}
			if r.Env["CDCRELAY_REGISTRY_URL"] = address; name == "basic" {
				r.Env["CDCRELAY_REGISTRY_USERNAME"] = "relay"
			}
			r.MustRun("init")
			r.WantFinding("registry", inspect.Failure, "unknown CA")
			r.Env["CDCRELAY_REGISTRY_CA_FILE"] = filepath.Join(folder, "ca")

			relay := r.StartRelay("--log-level", "debug")
			r.Insert("order", "a", `{"n": 1}`)
			waitForRegistry(r, event.RegistryDenied)
			Must(t, os.WriteFile(filepath.Join(folder, "secret"), []byte("hunter2\r\n"), 0o600))
			r.CompleteEncoded()
			if logged := relay.Stderr(); strings.Contains(logged, "expired-secret") || strings.Contains(logged, "hunter2") {
				t.Error("a secret is in the log")
			}
		})
	}
}

// startGuardedRegistry puts TLS and a login in front of the shared registry.
func startGuardedRegistry(r *Rig, authorization string) (address, caPEM string) {
	authority, err := stack.NewAuthority("registry")
	Must(r.T, err)
	issued, err := authority.Issue("registry")
	Must(r.T, err)
	certificate, err := tls.X509KeyPair([]byte(issued.CertPEM), []byte(issued.KeyPEM))
	Must(r.T, err)
	target, err := url.Parse(stack.RegistryURL(r.Registry().Addr()))
	Must(r.T, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		if given := request.Header.Get("Authorization"); given != authorization {
			http.Error(out, "not known: "+given, http.StatusUnauthorized)
			return
		}
		request.Header.Del("Authorization")
		forward.ServeHTTP(out, request)
	}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	front.StartTLS()
	r.T.Cleanup(front.Close)
	return front.URL, authority.CertPEM
}
