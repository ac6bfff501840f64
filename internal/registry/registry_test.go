package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"cdcrelay/event"
	"cdcrelay/internal/credentials"
	"cdcrelay/test/stack"
)

// world is a Registry in front of franz-go's fake, with a handler in between that a test can break.
type world struct {
	*Registry
	t        *testing.T
	fake     *srfake.Registry
	fault    atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64
}

func newWorld(t *testing.T, login credentials.Registry, serverTLS *tls.Config, options ...srfake.Option) *world {
	t.Parallel()
	w := &world{t: t, fake: srfake.New(append(options, srfake.WithGlobalCompat(sr.CompatNone))...)}
	t.Cleanup(w.fake.Close)
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(w.fake.URL())))
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		if w.requests.Add(1); request.Method != http.MethodGet {
			t.Errorf("the relay has sent a %s", request.Method)
		}
		if fault := w.fault.Load(); fault != nil {
			(*fault)(out, request)
		} else {
			forward.ServeHTTP(out, request)
		}
	}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	if front.TLS = serverTLS; serverTLS != nil {
		front.StartTLS()
	} else {
		front.Start()
	}
	t.Cleanup(front.Close)
	w.Registry = New(must(url.Parse(front.URL)), login)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	return w
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// register adds a version of the subject "s": a record with these int fields. It returns the schema's id.
func (w *world) register(fields ...string) int {
	for i, name := range fields {
		fields[i] = fmt.Sprintf(`{"name":%q,"type":"int"}`, name)
	}
	id, _, err := w.fake.RegisterSchema("s", sr.Schema{Schema: `{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`})
	return must(id, err)
}

// await tries a payload, as the pipeline does, until the result is final or has this cause. It describes the result.
func (w *world) await(payload string, cause event.WaitCause) string {
	w.t.Helper()
	for read := time.Now(); time.Since(read) < time.Minute; time.Sleep(10 * time.Millisecond) {
		switch result := w.Try(&event.Record{Subject: "s", Value: []byte(payload)}, read); {
		case result.Value != nil:
			return fmt.Sprint("id ", binary.BigEndian.Uint32(result.Value[1:]))
		case result.Fault != nil:
			return result.Fault.Error()
		case result.Wait.Cause == cause:
			return "waits: " + result.Wait.Detail
		}
	}
	return "no result in a minute"
}

func (w *world) want(payload string, cause event.WaitCause, want string) {
	w.t.Helper()
	if got := w.await(payload, cause); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
		w.t.Fatalf("%s gave %q, want %q", payload, got, want)
	}
}

func (w *world) wantID(payload string, id int) {
	w.t.Helper()
	w.want(payload, "", fmt.Sprint("id ", id))
}

func (w *world) age(by time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	older := *w.subjects["s"].known
	older.asked = older.asked.Add(-by)
	w.subjects["s"].known = &older
}

func TestAnEventGoesUnderTheNewestVersionThatItFits(t *testing.T) {
	w := newWorld(t, credentials.Registry{}, nil)
	w.want(`{"a":1}`, "", "subject_missing")
	first := w.register("a")
	for !w.Has("s") {
		<-w.Fetched()
	}
	w.wantID(`{"a":1}`, first)
	second := w.register("a", "b")
	w.wantID(`{"a":1,"b":2}`, second) // The cache is too new for a refresh, and must not park this.
	w.wantID(`{"a":1}`, first)
	w.want(`{"a":1,"c":2}`, "", `schema_mismatch: under version 2 of subject "s", payload.c is not a field of the schema, and no earlier version fits`)
	w.want(`{"a":`, "", "bad_json")

	before := w.requests.Load()
	for range 100 {
		w.wantID(`{"a":1}`, first)
	}
	if more := w.requests.Load() - before; more > 2 { // One refresh may still have been under way.
		t.Errorf("cached versions took %d requests", more)
	}

	third := w.register("b", "a")
	w.age(time.Hour)
	if result := w.Try(&event.Record{Subject: "s", Value: []byte(`{"a":1,"b":2}`)}, time.Now()); result.Wait == nil {
		t.Error("after an idle hour, an event did not wait for the latest version")
	}
	for w.await(`{"a":1,"b":2}`, "") != fmt.Sprint("id ", third) {
		<-w.Fetched()
	}
}

func TestARetryNeverGoesByAnOldAnswerThatTheSubjectIsMissing(t *testing.T) {
	w := newWorld(t, credentials.Registry{}, nil)
	w.want(`{"a":1}`, "", "subject_missing")
	id := w.register("a")
	w.Recheck("s")
	w.wantID(`{"a":1}`, id)
}

func TestAFailingRegistryParksNothing(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, "hunter2", code)
		}
	}
	for name, c := range map[string]struct {
		fault http.HandlerFunc
		cause event.WaitCause
	}{
		"401": {status(401), event.RegistryDenied}, "403": {status(403), event.RegistryDenied}, "429": {status(429), event.RegistryRateLimited},
		"503": {status(503), event.RegistryError}, "404 of a proxy": {status(404), event.RegistryError}, "302": {status(302), event.RegistryError},
		"a web page":   {status(200), event.RegistryError},
		"another JSON": {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }, event.RegistryError},
		"hangs up":     {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, event.RegistryUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, credentials.Registry{}, nil)
			first := w.register("a")
			w.wantID(`{"a":1}`, first)
			w.fault.Store(&c.fault)
			second := w.register("a", "b")
			w.age(time.Hour)
			w.want(`{"a":1,"b":2}`, c.cause, "waits")
			w.wantID(`{"a":1}`, first)
			w.fault.Store(nil)
			w.wantID(`{"a":1,"b":2}`, second)
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	w := newWorld(t, credentials.Registry{}, nil)
	id, began := w.register("a"), time.Now()
	w.fault.Store(new(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		w.fault.Store(nil)
		out.Header().Set("Retry-After", "2")
		out.WriteHeader(http.StatusTooManyRequests)
	})))
	if w.wantID(`{"a":1}`, id); time.Since(began) < 2*time.Second-time.Millisecond {
		t.Errorf("the relay asked again after %s", time.Since(began))
	}
}

func TestAnUnusableLatestVersionIsTheSubjectsFault(t *testing.T) {
	w := newWorld(t, credentials.Registry{}, nil)
	w.fake.SeedSchema("s", 1, 1, sr.Schema{Type: sr.TypeJSON, Schema: `{"$ref":"other.json"}`})
	w.want(`{}`, "", `bad_schema: version 1 of subject "s" cannot be used`)
}

func TestLoginsAndCertificatesAreReadFromFilesEachTime(t *testing.T) {
	authority := must(stack.NewAuthority("test"))
	server, relay, trusted := must(authority.Issue("registry")), must(authority.Issue("relay")), x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(authority.CertPEM))
	for name, header := range map[string]string{"basic": "Basic Y2RjOmh1bnRlcjI=", "bearer": "Bearer hunter2"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write := func(setting, content string) credentials.File {
				file := credentials.File{Setting: setting, Path: filepath.Join(dir, setting)}
				must(0, os.WriteFile(file.Path+".new", []byte(content), 0o600))
				must(0, os.Rename(file.Path+".new", file.Path))
				return file
			}
			login := credentials.Registry{TLSFiles: credentials.TLSFiles{
				CA: write("ca", must(stack.NewAuthority("other")).CertPEM), Certificate: write("cert", relay.CertPEM+relay.KeyPEM),
			}}
			if name == "basic" {
				login.Username, login.PasswordFile = "cdc", write("secret", "wrong")
			} else {
				login.TokenFile = write("secret", "wrong")
			}
			w := newWorld(t, login, &tls.Config{
				Certificates: []tls.Certificate{must(tls.X509KeyPair([]byte(server.CertPEM), []byte(server.KeyPEM)))},
				ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: trusted, MinVersion: tls.VersionTLS12,
			}, srfake.WithAuth(header))
			id := w.register("a")
			w.want(`{"a":1}`, event.RegistryDenied, "unknown CA")
			write("ca", authority.CertPEM)
			for !strings.Contains(w.await(`{"a":1}`, event.RegistryDenied), "refuses the relay (40") {
				<-w.Fetched()
			}
			write("secret", "hunter2\r\n")
			w.wantID(`{"a":1}`, id)
		})
	}
}
