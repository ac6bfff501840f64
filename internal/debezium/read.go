// Package debezium translates the configuration of Debezium's Postgres connector and outbox router into the relay's.
//
// No error and no output repeats a value that could be a secret.
package debezium

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cdcrelay/internal/problem"
)

// Options is the configuration of a connector or of a worker, by option name.
type Options map[string]string

// scalar is a string, number or boolean, all of which Connect takes as text.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

// document is what the REST API takes or gives, or a Strimzi resource. JSON matches the names in any case.
type document struct {
	Kind, Name string
	Metadata   struct{ Name string }
	Config     map[string]scalar
	Spec       struct {
		Class            string
		Config           map[string]scalar
		BootstrapServers string `yaml:"bootstrapServers"`
		TLS              *struct {
			TrustedCertificates []struct{} `yaml:"trustedCertificates"`
		}
		Authentication struct{ Type, Username string }
	}
}

const jsonString = `"(?:[^"\\\n]|\\.)*"`

var (
	resourceKind = regexp.MustCompile(`(?m)^\s*["']?(kind|apiVersion)["']?\s*:`)
	// manifest recognises Kubernetes YAML, also where it has JSON inside, as a ConfigMap can.
	manifest = regexp.MustCompile(`(?m)^apiVersion:`)
	// jsonStart recognises JSON, also behind a comment, where it would otherwise be read as Java properties.
	jsonStart = regexp.MustCompile(`\A\s*[{[]|(?m)^\s*"(connector\.class|config)"\s*:.*[,{]\s*$`)
	// jsonExtra matches a string, a comment, or a variable that stands for a whole value.
	jsonExtra  = regexp.MustCompile(jsonString + `|(?://|#).*|/\*(?s:.*?)\*/|:\s*(?:\$\{[^}\n]*\}|\$\w+|\{\{[^}\n]*\}\})`)
	finalComma = regexp.MustCompile("(" + jsonString + `)|,(\s*[}\]])`)
	// strayCharacter matches quotes, straight or curly, and spaces, visible or not.
	strayCharacter = regexp.MustCompile("[\"'`\\p{Pi}\\p{Pf}\\pZ\\pC]")
	// environmentLine matches a line that sets Debezium Server's or a worker's variable, as a shell, Docker or Compose has it.
	environmentLine = regexp.MustCompile(`(?m)^[ \t]*((export|ENV|-e|-)[ \t]+)?["']?(DEBEZIUM|debezium|QUARKUS|CONNECT)_\w+[ \t]*[=:]`)
	errorLine       = regexp.MustCompile(`(?i)\bline \d+`)
)

// ReadConnector reads a file's outbox connector. If it has several, number chooses one, counted from 1; otherwise it is 0.
// docs/debezium.md lists the forms of file.
func ReadConnector(content []byte, number int) (Options, error) {
	connectors, err := read(content, "KafkaConnector")
	if err != nil {
		return nil, err
	}
	return pickConnector(connectors, number)
}

// ReadWorker reads Java properties, flat JSON or a Strimzi KafkaConnect.
func ReadWorker(content []byte) (Options, error) {
	workers, err := read(content, "KafkaConnect")
	if err != nil {
		return nil, err
	}
	if len(workers) != 1 {
		return nil, problem.New(problem.Usage, "holds %d workers' configurations", len(workers)).
			WithFix("give a file with the worker's properties, or with exactly one resource of the kind KafkaConnect")
	}
	return workers[0].options, nil
}

func read(content []byte, kind string) (configurations []found, err error) {
	if content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content); err != nil {
		return nil, unreadable("text", err)
	}
	if len(bytes.TrimSpace(content)) == 0 {
		return nil, problem.New(problem.Usage, "the file is empty").WithFix("check the command that wrote it")
	}
	configurations, err = readAll(content, kind)
	for _, one := range configurations {
		for name, value := range one.options {
			one.options[name] = strings.TrimSpace(value)
		}
		err = cmp.Or(err, checkNames(one.options, content))
	}
	return configurations, err
}

// readAll tells the form of a file, or of a part of one, and reads every configuration in it.
func readAll(content []byte, kind string) ([]found, error) {
	start := bytes.TrimSpace(content)
	isScript, isJSON := bytes.HasPrefix(start, []byte("#!")), bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("["))
	switch {
	case codeBlock.Match(content) && !isScript:
		return readMatches(codeBlock, content, kind)
	case httpRequest.Match(content) && !isJSON:
		return readMatches(httpBody, content, kind)
	case sqlStatement.Match(content) && !isScript:
		return readSQL(content)
	case (manifest.Match(content) || composeFile.Match(content)) && !isScript:
		return readYAML(content, kind)
	case isScript, shellScript.Match(content) && !isJSON && !resourceKind.Match(content):
		return readShell(content, kind)
	case jsonStart.Match(content):
		return readJSON(content, kind)
	case resourceKind.Match(content), isPlainYAML(content):
		return readYAML(content, kind)
	}
	options, err := readProperties(content)
	return []found{{name: options["name"], options: options}}, err
}

// checkNames refuses an option's name with a stray character. Debezium ignores such an option, but the flaw may have come with
// copying the file, so import cannot tell whether the running connector has the option.
func checkNames(options Options, content []byte) error {
	var flawed []string
	for name := range options {
		if strayCharacter.MatchString(name) && !quarkusQuoted.MatchString(name) && plausibleName().MatchString(strayCharacter.ReplaceAllString(name, "")) {
			flawed = append(flawed, name)
		}
	}
	if flawed == nil {
		return nil
	}
	where := "the file"
	for i, line := range strings.Split(strings.ReplaceAll(string(content), `\`, ""), "\n") {
		if slices.ContainsFunc(flawed, func(name string) bool { return strings.Contains(line, name) }) {
			where = fmt.Sprint("line ", i+1)
			break
		}
	}
	return problem.New(problem.Usage, "%s has a quote or another stray character in an option's name", where).
		WithFix("remove the character; or, if the running connector has it too and so ignores the option, remove the line")
}

// unreadable reports a file that cannot be parsed. It keeps only the line number of the library's error, which can quote a secret.
func unreadable(format string, err error) error {
	cause := "not valid " + format
	if line := errorLine.FindString(err.Error()); line != "" {
		cause += " near " + strings.ToLower(line)
	}
	return problem.New(problem.Usage, "%s", cause).
		WithFix("give one connector's or worker's configuration as Kafka Connect or Kubernetes takes it, with nothing around it")
}

func readProperties(content []byte) (Options, error) {
	if at := environmentLine.FindIndex(content); at != nil {
		return nil, problem.New(problem.Usage, "line %d sets an environment variable, not a property", lineAt(content, at[0])).
			WithFix("write the property that it stands for, such as debezium.format.key for DEBEZIUM_FORMAT_KEY, or key.converter for CONNECT_KEY_CONVERTER")
	}
	// The library joins a continued line only at LF.
	content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(content)
	if err != nil {
		return nil, unreadable("Java properties", err)
	}
	options := Options(loaded.Map())
	if strings.HasPrefix(cmp.Or(options["connector.class"], options[serverClassOption], options["key.converter"]), `"`) {
		return nil, problem.New(problem.Usage, "values are in quotes, which Java properties keep as part of the value").WithFix("remove the quotes")
	}
	return options, nil
}

// plainJSON removes comments and final commas, and puts quotes around a template's variables. It keeps every line.
func plainJSON(content []byte) []byte {
	content = jsonExtra.ReplaceAllFunc(content, func(match []byte) []byte {
		switch match[0] {
		case '"':
			return match
		case ':':
			at := bytes.IndexAny(match, "${")
			return fmt.Appendf(nil, "%s%q", match[:at], variables(nil).reference(string(match[at:])))
		}
		return bytes.Repeat([]byte("\n"), bytes.Count(match, []byte("\n")))
	})
	return finalComma.ReplaceAll(content, []byte("${1}${2}"))
}

// readJSON reads one configuration, or an array of them.
func readJSON(content []byte, kind string) (configurations []found, err error) {
	content = plainJSON(content)
	var items []json.RawMessage
	err = json.Unmarshal(content, &items)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, unreadable("JSON", fmt.Errorf("line %d", lineAt(content, int(syntax.Offset))))
	} else if err != nil {
		items = []json.RawMessage{content}
	}
	for _, item := range items {
		var wrapped document
		var flat map[string]scalar
		if err := errors.Join(json.Unmarshal(item, &flat), json.Unmarshal(item, &wrapped)); err != nil {
			return nil, unreadable("as a configuration", err)
		}
		switch {
		case wrapped.Kind == kind:
			configurations = append(configurations, found{wrapped.Metadata.Name, resourceOptions(wrapped)})
		case wrapped.Kind != "":
		case wrapped.Config != nil:
			configurations = append(configurations, found{wrapped.Name, optionsOf(wrapped.Config)})
		default:
			configurations = append(configurations, found{wrapped.Name, optionsOf(flat)})
		}
	}
	return configurations, nil
}

func optionsOf(config map[string]scalar) Options {
	options := Options{}
	for name, value := range config {
		options[name] = string(value)
	}
	return options
}
