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
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"go.yaml.in/yaml/v3"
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
	Kind   string
	Config map[string]scalar
	Spec   struct {
		Class            string
		Config           map[string]scalar
		BootstrapServers string `yaml:"bootstrapServers"`
		TLS              *struct {
			TrustedCertificates []struct{} `yaml:"trustedCertificates"`
		}
		Authentication struct{ Type, Username string }
	}
}

var (
	resourceKind = regexp.MustCompile(`(?m)^\s*["']?(kind|apiVersion)["']?\s*:`)
	// manifest recognises Kubernetes YAML, also where it has JSON inside, as a ConfigMap can.
	manifest = regexp.MustCompile(`(?m)^apiVersion:`)
	// jsonStart recognises JSON, also behind a comment or a code fence, where it would otherwise be read as Java properties.
	jsonStart = regexp.MustCompile(`\A\s*[{[]|(?m)^\s*"(connector\.class|config)"\s*:.*[,{]\s*$`)
	// strayCharacter matches quotes, straight or curly, and spaces, visible or not.
	strayCharacter = regexp.MustCompile("[\"'`\\p{Pi}\\p{Pf}\\pZ\\pC]")
	// environmentLine matches a line that sets Debezium Server's or a worker's variable, as a shell, Docker or Compose has it.
	environmentLine = regexp.MustCompile(`(?m)^[ \t]*((export|ENV|-e|-)[ \t]+)?["']?(DEBEZIUM|debezium|QUARKUS|CONNECT)_\w+[ \t]*[=:]`)
	errorLine       = regexp.MustCompile(`(?i)\bline \d+`)
)

// ReadConnector reads JSON, a curl command that sends it, Java properties, Debezium Server's properties or a Strimzi KafkaConnector.
func ReadConnector(content []byte) (Options, error) { return read(content, "KafkaConnector") }

// ReadWorker reads Java properties, flat JSON or a Strimzi KafkaConnect.
func ReadWorker(content []byte) (Options, error) { return read(content, "KafkaConnect") }

func read(content []byte, kind string) (options Options, err error) {
	if content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content); err != nil {
		return nil, unreadable("text", err)
	}
	switch {
	case len(bytes.TrimSpace(content)) == 0:
		return nil, problem.New(problem.Usage, "the file is empty").WithFix("check the command that wrote it")
	case shellScript.Match(content) && !bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) && !resourceKind.Match(content):
		options, err = readShell(content, kind)
	case jsonStart.Match(content) && !manifest.Match(content):
		options, err = readJSON(content, kind)
	case resourceKind.Match(content):
		options, err = readYAML(content, kind)
	default:
		options, err = readProperties(content)
	}
	for name, value := range options {
		options[name] = strings.TrimSpace(value)
	}
	return options, cmp.Or(err, checkNames(options, content))
}

// checkNames refuses an option's name with a stray character. Debezium ignores such an option, but the flaw may have come with
// copying the file, so import cannot tell whether the running connector has the option.
func checkNames(options Options, content []byte) error {
	var flawed []string
	for name := range options {
		if strayCharacter.MatchString(name) && !quarkusQuoted.MatchString(name) && plausibleName.MatchString(strayCharacter.ReplaceAllString(name, "")) {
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
		return nil, problem.New(problem.Usage, "line %d sets an environment variable, not a property", 1+bytes.Count(content[:at[0]], []byte("\n"))).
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

func readJSON(content []byte, kind string) (Options, error) {
	var wrapped document
	var flat map[string]scalar
	if err := errors.Join(json.Unmarshal(content, &flat), json.Unmarshal(content, &wrapped)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, unreadable("JSON", fmt.Errorf("line %d", 1+bytes.Count(content[:syntax.Offset], []byte("\n"))))
		}
		return nil, unreadable("as a configuration", err)
	}
	switch {
	case wrapped.Kind != "":
		return pickResource([]document{wrapped}, kind)
	case wrapped.Config != nil:
		return optionsOf(wrapped.Config), nil
	}
	return optionsOf(flat), nil
}

func readYAML(content []byte, kind string) (Options, error) {
	var resources []document
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var resource document
		err := decoder.Decode(&resource)
		_, misshapen := errors.AsType[*yaml.TypeError](err)
		switch {
		case errors.Is(err, io.EOF):
			return pickResource(resources, kind)
		// Other kinds of resource have shapes of their own.
		case err != nil && (!misshapen || resource.Kind == kind || resource.Kind == ""):
			return nil, unreadable("YAML", err)
		}
		resources = append(resources, resource)
	}
}

func pickResource(resources []document, kind string) (Options, error) {
	found := slices.DeleteFunc(resources, func(resource document) bool { return resource.Kind != kind })
	if len(found) != 1 {
		return nil, problem.New(problem.Usage, "has %d resources of the kind %s", len(found), kind).
			WithFix("give a file with exactly one; a configuration inside another resource, such as a ConfigMap, needs a file of its own")
	}
	spec := found[0].Spec
	if kind == "KafkaConnector" {
		options := optionsOf(spec.Config)
		options["connector.class"] = spec.Class
		return options, nil
	}
	// These are the properties that Strimzi writes for the worker.
	options := Options{"bootstrap.servers": spec.BootstrapServers, "key.converter": jsonConverter, "value.converter": jsonConverter}
	maps.Copy(options, optionsOf(spec.Config))
	protocol := "PLAINTEXT"
	if spec.TLS != nil {
		protocol = "SSL"
		if len(spec.TLS.TrustedCertificates) > 0 {
			options["producer.ssl.truststore.certificates"] = "in a Secret"
		}
	}
	switch login := spec.Authentication; login.Type {
	case "":
	case "tls":
		options["producer.ssl.keystore.key"] = "in a Secret"
	default:
		protocol = "SASL_" + protocol
		options["producer.sasl.mechanism"] = strings.Replace(login.Type, "oauth", "oauthbearer", 1)
		options["producer.sasl.jaas.config"] = `username="` + login.Username + `"`
	}
	options["producer.security.protocol"] = cmp.Or(options["producer.security.protocol"], protocol)
	return options, nil
}

func optionsOf(config map[string]scalar) Options {
	options := Options{}
	for name, value := range config {
		options[name] = string(value)
	}
	return options
}
