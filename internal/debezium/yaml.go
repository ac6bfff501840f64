package debezium

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cdcrelay/internal/problem"
)

// This file reads Strimzi's resources and plain connectors, wherever a YAML file has them.

var (
	// helmAction matches an action of a Go template that is not inside a quoted value.
	helmAction = regexp.MustCompile(`(?m)^[^"'#\n]*\{\{-?\s*(\.|\$|(if|range|with|include|end)\b)`)
	yamlClass  = regexp.MustCompile(`(?m)^ *connector\.class: `)
	// yamlOnly matches a key that opens a block, or that has a value in quotes or with a comment.
	yamlOnly = regexp.MustCompile(`(?m)^[ -]*[\w.-]+:(\s*$| +["'&]| .* #)`)
)

// isPlainYAML tells a connector in YAML from Java properties, which can also be written as "name: value".
func isPlainYAML(content []byte) bool { return yamlClass.Match(content) && yamlOnly.Match(content) }

// collection is a Kubernetes List, or an OpenShift Template.
type collection struct {
	Items, Objects []yaml.Node
	Parameters     []struct{ Name, Value string }
}

// readYAML reads Strimzi's resources of a kind, and the connectors in the texts of other documents.
func readYAML(content []byte, kind string) (configurations []found, err error) {
	isCompose := composeFile.Match(content)
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var node yaml.Node
		var more []found
		switch err = decoder.Decode(&node); {
		case errors.Is(err, io.EOF):
			return configurations, nil
		case err != nil:
			err = unreadable("YAML", err)
		case isCollection(&node):
			more, err = readCollection(&node, kind)
		default:
			more, err = readResource(node.Content[0], kind, isCompose)
		}
		if err != nil && helmAction.Match(content) {
			return nil, problem.New(problem.Usage, "is a Helm template, and import does not have its values").
				WithFix("give it the output of `helm template` or `helm get manifest`")
		} else if err != nil {
			return nil, err
		}
		configurations = append(configurations, more...)
	}
}

func readResource(node *yaml.Node, kind string, isCompose bool) ([]found, error) {
	if hasClass(node) {
		return readPlainConnector("", node)
	}
	// Other kinds of resource have shapes of their own, so an error counts only for this one.
	var resource document
	switch err := node.Decode(&resource); {
	case err != nil && (resource.Kind == kind || node.Kind == yaml.ScalarNode && !isCompose):
		return nil, unreadable("YAML", err)
	case resource.Kind == kind:
		return []found{{resource.Metadata.Name, resourceOptions(resource)}}, nil
	case kind == "KafkaConnector" && node.Kind != yaml.ScalarNode:
		return readTexts(node, kind, isCompose)
	}
	return nil, nil
}

// hasClass reports whether a node is a connector's options.
func hasClass(node *yaml.Node) bool {
	var options struct {
		Class string `yaml:"connector.class"`
	}
	if node.Decode(&options) != nil { // A key is there twice, which readPlainConnector reports.
		return node.Kind == yaml.MappingNode && slices.ContainsFunc(node.Content, func(key *yaml.Node) bool { return key.Value == "connector.class" })
	}
	return options.Class != ""
}

func readPlainConnector(name string, node *yaml.Node) ([]found, error) {
	var config map[string]scalar
	if err := node.Decode(&config); err != nil {
		return nil, unreadable("YAML", err)
	}
	return []found{{name, optionsOf(config)}}, nil
}

func isCollection(node *yaml.Node) bool {
	var resource struct{ Kind string }
	return node.Decode(&resource) == nil && (resource.Kind == "List" || resource.Kind == "Template")
}

// readCollection reads the resources in a collection. A template's parameter becomes a variable with its default.
func readCollection(node *yaml.Node, kind string) (all []found, err error) {
	var parts collection
	if err := node.Decode(&parts); err != nil {
		return nil, unreadable("YAML", err)
	}
	var pairs []string
	for _, p := range parts.Parameters {
		if variable := "${" + p.Name + ":-" + p.Value + "}"; p.Value != "" && shellDefault.FindString(variable) == variable {
			pairs = append(pairs, "${"+p.Name+"}", variable, "${{"+p.Name+"}}", variable)
		}
	}
	withDefaults := strings.NewReplacer(pairs...)
	for _, part := range slices.Concat(parts.Items, parts.Objects) {
		more, err := readResource(&part, kind, false)
		if err != nil {
			return nil, err
		}
		for _, one := range more {
			for name, value := range one.options {
				one.options[name] = withDefaults.Replace(value)
			}
		}
		all = append(all, more...)
	}
	return all, nil
}

func resourceOptions(resource document) Options {
	spec := resource.Spec
	if resource.Kind == "KafkaConnector" {
		options := optionsOf(spec.Config)
		options["connector.class"] = spec.Class
		return options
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
	return options
}
