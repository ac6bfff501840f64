// Package imports tests the rules that keep the code's layers apart.
package imports

import (
	"go/scanner"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	stages         = []string{"cdcrelay/replication", "cdcrelay/decode", "cdcrelay/route", "cdcrelay/checkpoint", "cdcrelay/publish"}
	kafkaLibraries = []string{"github.com/IBM/sarama", "github.com/twmb/franz-go/pkg/kgo", "github.com/twmb/franz-go/pkg/kadm",
		"github.com/twmb/franz-go/pkg/kmsg", "github.com/twmb/franz-go/pkg/kfake"}
)

// goList returns the words that `go list` prints. Test files are left out, and may import anything.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	list := exec.Command("go", append([]string{"list"}, args...)...)
	list.Dir, list.Stderr = root, os.Stderr
	out, err := list.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %q printed %q: %v", args, out, err)
	}
	return strings.Fields(string(out))
}

// within reports whether pkg is one of the parents, or lies below one.
func within(pkg string, parents ...string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return strings.HasPrefix(pkg+"/", parent+"/") })
}

// forbid fails if pkg depends on a forbidden package, even by way of others.
func forbid(t *testing.T, pkg string, forbidden ...string) {
	t.Helper()
	for _, dependency := range goList(t, "-deps", pkg) {
		if dependency != pkg && within(dependency, forbidden...) {
			t.Errorf("%s depends on %s", pkg, dependency)
		}
	}
}

// productPackages are the packages of this module that the binary is made of.
func productPackages(t *testing.T, format string) []string {
	t.Helper()
	return goList(t, "-deps", "-f", "{{if and .Module .Module.Main}}"+format+"{{end}}", "./cmd/cdcrelay")
}

func TestStagesKnowNeitherEachOtherNorTheSettings(t *testing.T) {
	for _, stage := range stages {
		others := slices.DeleteFunc(slices.Clone(stages), func(other string) bool { return other == stage })
		forbid(t, stage, append(others, "cdcrelay/internal/config")...)
	}
}

func TestPublishContractKnowsNoBrokersLibrary(t *testing.T) {
	forbid(t, "cdcrelay/publish", append([]string{"cdcrelay/publish/kafka", "github.com/rabbitmq"}, kafkaLibraries...)...)
}

func TestPipelineKnowsNeitherTheSettingsNorKafkaNorItsSupervisor(t *testing.T) {
	forbid(t, "cdcrelay/internal/pipeline", "cdcrelay/internal/config", "cdcrelay/publish/kafka", "cdcrelay/internal/relay")
}

func TestOnlyTheKafkaPublisherImportsAKafkaLibrary(t *testing.T) {
	for _, edge := range productPackages(t, `{{range .Imports}}{{$.ImportPath}}>{{.}} {{end}}`) {
		if pkg, imported, _ := strings.Cut(edge, ">"); within(imported, kafkaLibraries...) && pkg != "cdcrelay/publish/kafka" {
			t.Errorf("%s imports %s", pkg, imported)
		}
	}
}

// Exactly-once delivery and the reading back of records exist only with Kafka. All else goes through publish.Destination.
func TestOnlyTheSettingsAndKafkasOwnFeaturesNameADestination(t *testing.T) {
	allowed := []string{
		"cdcrelay/internal/config", "cdcrelay/internal/kafkacheck",
		"cdcrelay/internal/session/transactions.go", "cdcrelay/internal/setup/ledgertopic.go", "cdcrelay/internal/repair/cluster.go",
	}
	for _, file := range productPackages(t, `{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}`) {
		for _, text := range textsIn(t, filepath.Join(root, strings.TrimPrefix(file, "cdcrelay/"))) {
			if strings.HasPrefix(text, `"cdcrelay/publish/`) && !within(file, allowed...) {
				t.Errorf("%s imports %s", file, text)
			}
		}
	}
}

func TestBinaryHasNothingFromExamplesOrTests(t *testing.T) {
	forbid(t, "cdcrelay/cmd/cdcrelay", "cdcrelay/examples", "cdcrelay/test", "github.com/twmb/franz-go/pkg/kmsg", "github.com/twmb/franz-go/pkg/sr/srfake",
		"github.com/cloudevents", "github.com/Azure/go-amqp")
}

// The checker judges the relay, so it must not share any of the relay's mistakes.
func TestChaosCheckerKnowsNothingOfTheRelay(t *testing.T) {
	forbid(t, "cdcrelay/test/chaos/checker", "cdcrelay")
}

// schemaSQL matches SQL that names the cdcrelay schema or something in it. It leaves alone the topic
// and the Postgres settings whose names also begin with "cdcrelay.".
var schemaSQL = regexp.MustCompile(`(?i:\b(FROM|JOIN|INTO|UPDATE|TABLE|FUNCTION|LOCK|ON)\s+cdcrelay\.\w+)|\bSCHEMA cdcrelay\b|'cdcrelay\.\w+'`)

// traceExample is shown in the help of cdcrelay trace, for users to run themselves.
const traceExample = "SELECT * FROM cdcrelay.locate('ID');"

func TestOnlyTheStoreHasSQLOfTheSchema(t *testing.T) {
	inStore := 0
	for _, file := range productPackages(t, `{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{range .EmbedFiles}}{{$.ImportPath}}/{{.}} {{end}}`) {
		for _, text := range textsIn(t, filepath.Join(root, strings.TrimPrefix(file, "cdcrelay/"))) {
			switch sql := schemaSQL.FindString(strings.ReplaceAll(text, traceExample, "")); {
			case sql == "":
			case within(file, "cdcrelay/internal/store"):
				inStore++
			default:
				t.Errorf("%s has SQL of the schema: %s", file, sql)
			}
		}
	}
	if inStore == 0 {
		t.Error("the pattern finds no SQL even in the store")
	}
}

// textsIn returns the string literals of a Go file, or the whole of any other file.
func textsIn(t *testing.T, path string) (texts []string) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if filepath.Ext(path) != ".go" {
		return []string{string(content)}
	}
	var source scanner.Scanner
	source.Init(token.NewFileSet().AddFile(path, -1, len(content)), content, nil, 0)
	for _, kind, literal := source.Scan(); kind != token.EOF; _, kind, literal = source.Scan() {
		if kind == token.STRING {
			texts = append(texts, literal)
		}
	}
	return texts
}
