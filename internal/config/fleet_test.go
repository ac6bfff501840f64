package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/pflag"

	"cdcrelay/internal/problem"
)

func fleetFolder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func loadFleet(t *testing.T, dir string, args ...string) (Fleet, error) {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return LoadFleet(dir, flags)
}

func TestFleetKeepsEachRelaysSecretsToItself(t *testing.T) {
	for variable, text := range map[string]string{
		"CDCRELAY_DATABASE_URL": "postgres://one@one/one", "CDCRELAY_DATABASE_PASSWORD_FILE": "/one", "CDCRELAY_SLOT": "one",
		"PGPASSWORD": "one", "PGDATABASE": "one", "PGSSLMODE": "require", "CDCRELAY_TOPIC": "shared",
		"CDCRELAY_BROKERS": "shared:9092", "CDCRELAY_KAFKA_SASL": "plain", "CDCRELAY_KAFKA_USERNAME": "shared", "CDCRELAY_KAFKA_PASSWORD": "shared",
	} {
		t.Setenv(variable, text)
	}
	fleet, err := loadFleet(t, fleetFolder(t, map[string]string{
		"a.yaml": "database-url: postgres://a:secret@a/a\nkafka-sasl: plain\nkafka-username: a\nkafka-password: secret\ntopic: own",
		"b.yaml": "database-url: postgres://b@b\nbrokers: b:9092",
		"c.yaml": "database-url: postgres://c@c/c",
	}))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, member := range fleet.Members {
		c := member.Config
		login, err := pgconn.ParseConfig(c.DatabaseURL)
		if member.Err != nil || err != nil || login.TLSConfig == nil || len(login.Fallbacks) > 0 {
			t.Fatalf("%s is unusable, or does not require TLS: %v, %v", member.Name, member.Err, err)
		}
		got = append(got, strings.Join([]string{c.Slot, login.Password, c.DatabasePasswordFile.Path, c.Brokers[0], c.Kafka.Password, c.Routing.Topic}, "|"))
	}
	want := []string{"cdcrelay_a|secret||shared:9092|secret|own", "cdcrelay_b|||b:9092||shared", "cdcrelay_c|||shared:9092|shared|shared"}
	if !slices.Equal(got, want) {
		t.Errorf("the relays have %q, want %q", got, want)
	}
	if !slices.Contains(fleet.Ignored, "PGPASSWORD") || !slices.Contains(fleet.Ignored, "CDCRELAY_SLOT") {
		t.Errorf("only %q are reported as ignored", fleet.Ignored)
	}
	if a, b := fleet.Members[0].Config, fleet.Members[1].Config; a.KafkaOptions(nil, "").Admitted == b.KafkaOptions(nil, "").Admitted {
		t.Error("one relay's login to Kafka counts for another")
	}
}

func TestFleetListsEveryFileAndSaysWhichCannotBeUsed(t *testing.T) {
	const sound = "database-url: postgres://db/shop"
	dir := fleetFolder(t, map[string]string{
		"shop.YML": sound, "twin.yaml": sound, "twin.yml": sound, ".shop.yaml": "[", "README.md": "[",
		"broken.yaml": "database-url: [postgres://a:secret@db", "nameless.yaml": "table: outbox",
	})
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe.yaml"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("gone", filepath.Join(dir, "link.yaml")); err != nil {
		t.Fatal(err)
	}
	fleet, err := loadFleet(t, dir)
	want := map[string]string{
		"shop": "", "twin.yaml": "", "twin.yml": "",
		"broken": "not valid YAML", "nameless": "names no database", "pipe": "not a regular file", "link": "cannot read",
	}
	if err != nil || len(fleet.Members) != len(want) {
		t.Fatalf("got %+v, %v", fleet.Members, err)
	}
	for _, member := range fleet.Members {
		cause, known := want[member.Name]
		if !known || (member.Err == nil) != (cause == "") ||
			member.Err != nil && (!strings.Contains(member.Err.Error(), cause) || strings.Contains(member.Err.Error(), "secret")) {
			t.Errorf("%s: got %v, want %q", member.Name, member.Err, cause)
		}
	}

	for _, args := range [][]string{{t.TempDir()}, {dir + "/gone"}, {dir + "/shop.YML"}, {""}, {dir, "--slot=one"}, {dir, "--config=one.yaml"}} {
		if _, err := loadFleet(t, args[0], args[1:]...); problem.KindOf(err) != problem.Usage {
			t.Errorf("%q: got %v", args, err)
		}
	}
}
