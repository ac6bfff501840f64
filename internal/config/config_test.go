package config

import (
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// input is what a user gives: arguments and variables separated by spaces, and a file's content.
type input struct{ args, environ, file string }

func load(t *testing.T, in input) (Config, error) {
	t.Helper()
	t.Setenv("PGDATABASE", "shop")
	args := strings.Fields(in.args)
	if in.file != "" {
		t.Chdir(t.TempDir())
		if err := os.WriteFile("relay.yaml", []byte(in.file), 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, "--config=relay.yaml")
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return Load(flags, strings.Fields(in.environ))
}

func mustLoad(t *testing.T, in input) Config {
	t.Helper()
	config, err := load(t, in)
	if err != nil {
		t.Fatalf("%+v: %v", in, err)
	}
	return config
}

func TestDefaults(t *testing.T) {
	want := Config{
		Tables: sqltext.OneTable(sqltext.TableName{Name: "outbox"}), Database: "shop", Slot: "cdcrelay_shop", Publication: "cdcrelay_shop",
		Routing: route.Settings{
			Topic: "outbox.event.{aggregatetype}", IDColumn: "id", KeyColumn: "aggregateid", PayloadColumn: "payload",
			TypeColumn: "type", HeadersColumn: "headers", CloudEvents: true,
		},
		OrderColumn: "seq", Compression: "none",
	}
	got := mustLoad(t, input{})
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if err := got.RequireBrokers(); problem.KindOf(err) != problem.Usage {
		t.Errorf("with no brokers: %v", err)
	}
}

func TestEverySettingFromAFileSavedOnWindows(t *testing.T) {
	got := mustLoad(t, input{file: "\uFEFF" + strings.ReplaceAll(`---
database_url: postgres://relay@db/orders
brokers: [a, "b:1"]
table: App."Events"
slot: second
publication: '"Second Outbox"'
topic: "{Topic}"
id-column: EventId
key_column: ''
payload-column: '"Body"'
type-column: no
headers-column: 010
order-column: &order position
cloudevents: off
ce-source: *order
compression: ZSTD
retention: 7d
on-slot-loss: recover
log-level: WARNING
---
`, "\n", "\r\n")})
	want := Config{
		DatabaseURL: "postgres://relay@db/orders", Brokers: []string{"a:9092", "b:1"},
		Tables: sqltext.OneTable(sqltext.TableName{Schema: "app", Name: "Events"}), Database: "orders", Slot: "second", Publication: "Second Outbox",
		Routing: route.Settings{
			Topic: "{Topic}", IDColumn: "EventId", PayloadColumn: "Body", TypeColumn: "no", HeadersColumn: "010", Source: "position",
		},
		OrderColumn: "position", Compression: "zstd", Retention: new(7 * day), RecoverOnSlotLoss: true,
		LogLevel: slog.LevelWarn,
		Explicit: Explicit{Table: true, Publication: true, TypeColumn: true, HeadersColumn: true, OrderColumn: true},
	}
	if !reflect.DeepEqual(got, want) || got.RequireBrokers() != nil {
		t.Errorf("got %+v", got)
	}
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	got := mustLoad(t, input{
		args:    "--slot=flag",
		environ: "CDCRELAY_SLOT=variable CDCRELAY_TABLE=variable CDCRELAY_TOPIC= CDCRELAY_KEY_COLUMN=",
		file:    "{slot: file, table: file, topic: file, key-column: file}",
	})
	if got.Slot != "flag" || got.Publication != "flag" || got.Tables.String() != "variable" || got.Routing.Topic != "file" || got.Routing.KeyColumn != "" {
		t.Errorf("got %+v", got)
	}
	if got.Explicit != (Explicit{Table: true}) {
		t.Errorf("got %+v, want only the table", got.Explicit)
	}
}

func TestKubernetesServiceLinksAreIgnored(t *testing.T) {
	got := mustLoad(t, input{environ: `CDCRELAY_SERVICE_HOST=a CDCRELAY_SERVICE_PORT=1 CDCRELAY_SERVICE_PORT_METRICS=1
		CDCRELAY_PORT=a CDCRELAY_ORDERS_PORT_9090_TCP=a CDCRELAY_PORT_9090_TCP_ADDR=a OTHER_TABLE=a`})
	if !reflect.DeepEqual(got, mustLoad(t, input{})) {
		t.Errorf("got %+v, want the defaults", got)
	}
}

func TestBrokers(t *testing.T) {
	got := mustLoad(t, input{args: "--brokers=a,PLAINTEXT://b:1, --brokers=::1,[::1],[::1]:2,10.0.0.1"}).Brokers
	if want := []string{"a:9092", "b:1", "[::1]:9092", "[::1]:9092", "[::1]:2", "10.0.0.1:9092"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestMistakesNameThemselvesAndNoSecret(t *testing.T) {
	const url = "postgres://relay:hunter2@db/shop"
	for in, want := range map[input]string{
		{environ: "CDCRELAY_BROKER=a"}:                           "unknown variable CDCRELAY_BROKER. Fix: did you mean CDCRELAY_BROKERS?",
		{environ: "CDCRELAY_URL=" + url}:                         "did you mean CDCRELAY_DATABASE_URL?",
		{environ: "CDCRELAY_PASSWORD=hunter2"}:                   "unknown variable CDCRELAY_PASSWORD",
		{environ: "CDCRELAY_COMPRESSION=zsdt"}:                   "CDCRELAY_COMPRESSION: unknown value. Fix: did you mean zstd?",
		{environ: "CDCRELAY_CONFIG=absent.yaml"}:                 "CDCRELAY_CONFIG: cannot read absent.yaml",
		{args: "--config=" + url}:                                "--config: cannot read the file",
		{args: "--retention=7"}:                                  "--retention: not a number with a unit",
		{args: "--cloudevents=maybe"}:                            "true or false",
		{args: "--slot=My-Slot"}:                                 "--slot: not a legal slot name",
		{args: "--slot=" + strings.Repeat("a", 64)}:              "at most 63",
		{args: `--publication="a`}:                               "--publication: a double quote is not closed",
		{args: "--id-column="}:                                   "--id-column: a name is empty",
		{args: "--topic=a.{b"}:                                   "--topic: the topic template has a { without its }",
		{args: "--ce-source=%zz"}:                                "--ce-source: the CloudEvents source is not a URI",
		{args: "--table=" + url}:                                 "--table: the name needs double quotes",
		{args: "--brokers=" + url}:                               "broker 1 is a URL",
		{args: "--brokers=a,b:99999"}:                            "the port of broker 2",
		{args: "--brokers=a:1;b:1"}:                              "broker 1 is not a host",
		{args: "--brokers=9092"}:                                 "only a number",
		{args: "--database-url=jdbc:" + url}:                     "jdbc:",
		{args: "--database-url=" + url + "?sslmode=yes"}:         "sslmode is invalid",
		{args: "--database-url=postgres://u:hunter2/x@db/shop"}:  "--database-url: the URL has an @",
		{args: "--database-url=postgres://u:hunter2%zz@db/shop"}: "--database-url: the connection settings",
		{file: "database-url: host=db password=a hunter2"}:       "relay.yaml line 1, database-url: the connection settings",
		{file: "slot: a\ntabel: b"}:                              "relay.yaml line 2: unknown key tabel. Fix: did you mean table?",
		{file: "databaseUrl: " + url}:                            "did you mean database-url?",
		{file: "config: other.yaml"}:                             "unknown key config",
		{file: url + ": a"}:                                      "line 1: unknown key.",
		{file: url}:                                              "line 1: expected settings",
		{file: "slot: a\ndatabase-url: a: " + url}:               "not valid YAML near line 2",
		{file: "database-url: *hunter2"}:                         "not valid YAML",
		{file: "id-column: a\nid_column: b"}:                     "line 2, id_column: already set on line 1",
		{file: "topic: {topic}"}:                                 "in single quotes",
		{file: "brokers: &a [*a]"}:                               "expected one value",
		{file: "key-column:"}:                                    "write '' for none",
		{file: "slot: a\n---\ntable: b"}:                         "a second YAML document",
	} {
		_, err := load(t, in)
		if problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gave %v, want %q", in, err, want)
		}
	}
}

func TestDefaultSlotFollowsTheDatabase(t *testing.T) {
	t.Setenv("PGDATABASE", "")
	for url, want := range map[string]string{
		"postgres://relay@db/orders":    "cdcrelay_orders",
		"postgres://relay@db":           "cdcrelay_relay",
		"dbname=orders password=a://b":  "cdcrelay_orders",
		"postgresql://relay@db/My-Shop": "cdcrelay_my_shop_0c2c4c91",
	} {
		var got Config
		if err := got.nameDatabase(url); err != nil || got.Slot != want {
			t.Errorf("%s gave %s, %v", url, got.Slot, err)
		}
	}
	long := strings.Repeat("a", 62)
	seen := map[string]bool{}
	for _, database := range []string{"a_b", "a-b", "A_b", "a b", "aéb", long + "1", long + "2"} {
		slot := slotFor(database)
		if seen[slot] || checkSlot(slot) != nil {
			t.Errorf("%s gave %s, which is taken or illegal", database, slot)
		}
		seen[slot] = true
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 7 * day, "12h": 12 * time.Hour, "0s": 0, "1d12h": 36 * time.Hour, "1.5D": 36 * time.Hour,
		" 30 days ": 30 * day, "2w": 14 * day, "1h 30m": 90 * time.Minute, "250ms": 250 * time.Millisecond,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "7", "d", "-1h", "1M", "1y", "1,5h", "1h30", "999999d", "100000d100000d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func FuzzValues(f *testing.F) {
	f.Add("1d 12.5h")
	f.Add("[::1]:9092, b")
	f.Fuzz(func(t *testing.T, text string) {
		if length, err := ParseDuration(text); err == nil && length < 0 {
			t.Errorf("%q is %v", text, length)
		}
		if brokers, err := parseBrokers(text); err == nil {
			if again, err := parseBrokers(strings.Join(brokers, ",")); err != nil || !slices.Equal(again, brokers) {
				t.Errorf("%q reads again as %q, %v", brokers, again, err)
			}
		}
	})
}

func TestListenAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "None": "", "8080": ":8080", ":8080": ":8080", "localhost:0": "localhost:0", "[::1]:9": "[::1]:9",
	} {
		if got, err := parseListen(text); err != nil || got != want {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"localhost", ":", ":65536", "http://localhost:8080", ":8080/metrics", "a b:80", "true"} {
		if _, err := parseListen(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
