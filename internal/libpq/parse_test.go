package libpq

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/problem"
)

// isolate hides the caller's own variables and files.
func isolate(t *testing.T) (home string) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			t.Setenv(name, "")
		}
	}
	home = t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func mustParse(t *testing.T, connString string) *pgx.ConnConfig {
	t.Helper()
	settings, err := Parse(connString)
	if err != nil {
		t.Fatalf("%s: %v", connString, err)
	}
	return settings
}

func TestWhatCannotBeHonouredIsRefusedByNameInEveryForm(t *testing.T) {
	for _, c := range []struct{ keyword, value, beside string }{
		{"sslcrl", "/secret", ""}, {"sslcrldir", "/secret", ""}, {"gssencmode", "require", ""}, {"requirepeer", "secret", "host=/nowhere"},
		{"scram_client_key", "secret", ""}, {"oauth_client_secret", "secret", ""}, {"requiressl", "1", "sslmode=disable"},
		{"ssl_min_protocol_version", "secret", ""}, {"ssl_max_protocol_version", "TLSv1.1", ""}, {"sslnegotiation", "secret", ""},
		{"hostaddr", "secret", ""}, {"hostaddr", "127.0.0.1,127.0.0.2", ""}, {"keepalives_idle", "secret", ""}, {"tcp_user_timeout", "5s", ""},
	} {
		t.Run(c.keyword, func(t *testing.T) {
			pair := c.keyword + "=" + c.value
			if err := os.WriteFile(filepath.Join(isolate(t), ".pg_service.conf"), []byte("[shop]\n"+pair+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			wantRefusal := func(connString, name string) {
				_, err := Parse(connString)
				if problem.KindOf(err) != problem.Usage || !strings.HasPrefix(err.Error(), name+" ") || strings.Contains(err.Error()[len(name):], "secret") {
					t.Errorf("%s: %v", connString, err)
				}
			}
			wantRefusal(strings.TrimSuffix("postgres://db/shop?"+pair+"&"+c.beside, "&"), c.keyword)
			wantRefusal("host=db "+pair+" "+c.beside, c.keyword)
			wantRefusal("host=db service=shop "+c.beside, c.keyword)
			if variable := variables[c.keyword]; variable != "" {
				t.Setenv(variable, c.value)
				wantRefusal("host=db "+c.beside, variable)
			}
		})
	}
}

func TestARevocationListMattersOnlyWithTLS(t *testing.T) {
	home := isolate(t)
	t.Setenv("PGSSLCRL", "/list")
	mustParse(t, "host=db sslmode=disable")
	mustParse(t, "postgres://db/shop?sslcrl=")
	mustParse(t, "sslcrl='' host=db")

	t.Setenv("PGSSLCRL", "")
	if err := os.MkdirAll(filepath.Join(home, ".postgresql", "root.crl"), 0o700); err != nil {
		t.Fatal(err)
	}
	mustParse(t, "host=db")
	if _, err := Parse("host=db sslrootcert=system"); err == nil || !strings.Contains(err.Error(), "root.crl") {
		t.Errorf("the default list is ignored: %v", err)
	}
}

func TestHostaddrSaysWhereToConnect(t *testing.T) {
	isolate(t)
	for connString, want := range map[string][]string{
		"host=db hostaddr=127.0.0.2 sslmode=verify-full":                       {"db 127.0.0.2:5432"},
		"postgres://a:1,b:2/shop?hostaddr=127.0.0.2,::1&sslmode=verify-full":   {"a 127.0.0.2:1", "b [::1]:2"},
		"hostaddr=127.0.0.2,127.0.0.3 port=1,2 sslmode=verify-full password=":  {"127.0.0.2 127.0.0.2:1", "127.0.0.3 127.0.0.3:2"},
		"postgres:///shop?sslmode=verify-full&hostaddr=127.0.0.2":              {"127.0.0.2 127.0.0.2:5432"},
		"host=a,127.0.0.3 hostaddr=127.0.0.2, sslmode=verify-full password=x=": {"a 127.0.0.2:5432", "127.0.0.3 127.0.0.3"},
	} {
		settings := mustParse(t, connString)
		var got []string
		for _, attempt := range attempts(&settings.Config) {
			addresses, err := settings.LookupFunc(t.Context(), attempt.Host)
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, attempt.TLSConfig.ServerName+" "+strings.Join(addresses, " "))
		}
		if !slices.Equal(got, want) || len(settings.RuntimeParams) > 0 {
			t.Errorf("%s leads to %q with %v, want %q", connString, got, settings.RuntimeParams, want)
		}
	}
}

func TestTLSDemandsApplyToEveryHost(t *testing.T) {
	isolate(t)
	t.Setenv("PGREQUIRESSL", "1")
	t.Setenv("PGSSLMINPROTOCOLVERSION", "TLSv1.3")
	all := attempts(&mustParse(t, "host=a,b sslmode=allow").Config)
	for _, attempt := range all {
		if len(all) != 2 || attempt.TLSConfig == nil || attempt.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("one of %d attempts is %+v", len(all), attempt)
		}
	}
}

func TestTCPKeywordsReachTheSocket(t *testing.T) {
	isolate(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	type option struct{ level, name, want int }
	cases := map[string]option{
		"keepalives=0":       {syscall.SOL_SOCKET, syscall.SO_KEEPALIVE, 0},
		"keepalives_count=4": {syscall.IPPROTO_TCP, syscall.TCP_KEEPCNT, 4}, "keepalives_interval=7": {syscall.IPPROTO_TCP, syscall.TCP_KEEPINTVL, 7},
	}
	if runtime.GOOS == "linux" {
		cases["tcp_user_timeout=9000"] = option{syscall.IPPROTO_TCP, tcpUserTimeout, 9000}
	}
	for keyword, option := range cases {
		conn, err := mustParse(t, "host=db "+keyword).DialFunc(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		socket, err := conn.(*net.TCPConn).SyscallConn()
		if err == nil {
			err = socket.Control(func(fd uintptr) {
				if got, err := syscall.GetsockoptInt(int(fd), option.level, option.name); got != option.want || err != nil {
					t.Errorf("%s gives %d: %v", keyword, got, err)
				}
			})
		}
		if _ = conn.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
