// Package asyncapi describes what a relay publishes as an AsyncAPI 3 document.
package asyncapi

import (
	"bytes"
	"encoding/json"
	"io"

	"go.yaml.in/yaml/v3"
)

const (
	specVersion = "3.0.0"
	// bindingVersion is given everywhere, because leaving it out means whichever is newest.
	bindingVersion = "0.5.0"
)

// Document is the part of AsyncAPI that a relay needs. Maps are written in the order of their keys.
type Document struct {
	AsyncAPI   string               `json:"asyncapi"`
	Info       Info                 `json:"info"`
	Servers    map[string]server    `json:"servers,omitempty"`
	Channels   map[string]channel   `json:"channels"`
	Operations map[string]operation `json:"operations"`
	Components components           `json:"components"`
}

// Info names the contract.
type Info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type reference struct {
	Ref string `json:"$ref"`
}

type server struct {
	Host        string      `json:"host"`
	Protocol    string      `json:"protocol"`
	Version     string      `json:"protocolVersion,omitempty"`
	Description string      `json:"description,omitempty"`
	Security    []reference `json:"security,omitempty"`
}

type securityScheme struct {
	Type  string      `json:"type"`
	Flows *oauthFlows `json:"flows,omitempty"`
}

type oauthFlows struct {
	ClientCredentials oauthFlow `json:"clientCredentials"`
}

type oauthFlow struct {
	TokenURL        string            `json:"tokenUrl"`
	AvailableScopes map[string]string `json:"availableScopes"`
}

type channel struct {
	Address     string               `json:"address,omitempty"`
	Description string               `json:"description,omitempty"`
	Parameters  map[string]parameter `json:"parameters,omitempty"`
	Messages    map[string]reference `json:"messages"`
	Bindings    bindings             `json:"bindings"`
}

type parameter struct {
	Description string `json:"description"`
}

type operation struct {
	Action   string    `json:"action"`
	Channel  reference `json:"channel"`
	Bindings bindings  `json:"bindings,omitzero"`
}

// bindings has one of the two.
type bindings struct {
	Kafka kafkaBinding `json:"kafka,omitzero"`
	AMQP  amqpBinding  `json:"amqp,omitzero"`
}

type kafkaBinding struct {
	Topic string  `json:"topic,omitempty"`
	Key   *schema `json:"key,omitempty"`
	// SchemaIDLocation says where a record has the id of its registered schema.
	SchemaIDLocation string `json:"schemaIdLocation,omitempty"`
	Version          string `json:"bindingVersion"`
}

type components struct {
	Messages        map[string]message        `json:"messages"`
	Schemas         map[string]jsonValue      `json:"schemas,omitempty"`
	SecuritySchemes map[string]securityScheme `json:"securitySchemes,omitempty"`
}

type message struct {
	Name        string     `json:"name,omitempty"`
	ContentType string     `json:"contentType,omitempty"`
	Headers     schema     `json:"headers"`
	Payload     *reference `json:"payload,omitempty"`
	Bindings    bindings   `json:"bindings"`
}

type schema struct {
	Type        string            `json:"type"`
	Format      string            `json:"format,omitempty"`
	Const       string            `json:"const,omitempty"`
	Description string            `json:"description,omitempty"`
	Required    []string          `json:"required,omitempty"`
	Properties  map[string]schema `json:"properties,omitempty"`
}

// WriteYAML writes the document as YAML. It converts the JSON form, so that both are the same and numbers keep their digits.
func (d Document) WriteYAML(w io.Writer) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	root, err := nextNode(tokens)
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return err
	}
	return encoder.Close()
}

func nextNode(tokens *json.Decoder) (*yaml.Node, error) {
	token, err := tokens.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	switch token := token.(type) {
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}, nil
	case json.Delim:
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
	default:
		return node, node.Encode(token)
	}
	for tokens.More() {
		child, err := nextNode(tokens)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err = tokens.Token()
	return node, err
}
