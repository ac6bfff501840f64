package asyncapi

import (
	"slices"
	"strconv"

	"cdcrelay/internal/config"
)

const (
	amqpBindingVersion = "0.3.0"
	// persistent is AMQP's delivery mode for a message that a queue writes to disk.
	persistent = 2
)

// amqpBinding has the members of AMQP's bindings for channels, operations and messages.
type amqpBinding struct {
	Is       string    `json:"is,omitempty"`
	Exchange *amqpName `json:"exchange,omitempty"`
	Queue    *amqpName `json:"queue,omitempty"`

	DeliveryMode int  `json:"deliveryMode,omitempty"`
	Mandatory    bool `json:"mandatory,omitempty"`
	Timestamp    bool `json:"timestamp,omitempty"`

	MessageType string `json:"messageType,omitempty"`

	Version string `json:"bindingVersion"`
}

// amqpName names an exchange or a queue.
type amqpName struct {
	Name        string `json:"name,omitempty"`
	VirtualHost string `json:"vhost,omitempty"`
}

// forRabbitMQ turns a document of records into one of AMQP messages, as the publisher does with each record.
func (d Document) forRabbitMQ(cfg config.Config) (Document, error) {
	virtualHost, err := d.describeNodes(cfg)
	if err != nil {
		return Document{}, err
	}
	for id, c := range d.Channels {
		binding := amqpBinding{Is: "routingKey", Exchange: &amqpName{cfg.RabbitMQ.Exchange, virtualHost}, Version: amqpBindingVersion}
		if cfg.RabbitMQ.UsesDefaultExchange() {
			binding = amqpBinding{Is: "queue", Queue: &amqpName{c.Bindings.Kafka.Topic, virtualHost}, Version: amqpBindingVersion}
		}
		c.Bindings = bindings{AMQP: binding}
		d.Channels[id] = c
	}
	for id, o := range d.Operations {
		o.Bindings.AMQP = amqpBinding{DeliveryMode: persistent, Mandatory: true, Timestamp: true, Version: amqpBindingVersion}
		d.Operations[id] = o
	}
	for id, m := range d.Components.Messages {
		d.Components.Messages[id] = m.forRabbitMQ(cfg)
	}
	return d, nil
}

func (m message) forRabbitMQ(cfg config.Config) message {
	headers := schema{Type: "object", Properties: map[string]schema{}}
	for name, header := range m.Headers.Properties {
		if renamed := cfg.RabbitMQ.HeaderName(name, cfg.Routing.CloudEvents); renamed != "" {
			headers.Properties[renamed] = header
			if slices.Contains(m.Headers.Required, name) {
				headers.Required = append(headers.Required, renamed)
			}
		}
	}
	slices.Sort(headers.Required)
	if key := m.Bindings.Kafka.Key; key != nil {
		headers.Properties["key"] = *key
	}
	m.Headers, m.Bindings = headers, bindings{AMQP: amqpBinding{Version: amqpBindingVersion}}
	if cfg.Routing.CloudEvents {
		m.Bindings.AMQP.MessageType = m.Name
	}
	return m
}

// describeNodes adds the servers and how to log in to them, if the settings have a URL. It never gives a user name or a secret.
func (d *Document) describeNodes(cfg config.Config) (virtualHost string, _ error) {
	if !cfg.HasBrokers() {
		return "", nil
	}
	endpoint, err := cfg.RabbitMQ.Endpoint()
	if err != nil {
		return "", err
	}
	node, schemes := server{Protocol: "amqp", Version: "0.9.1"}, map[string]securityScheme{}
	if endpoint.TLS {
		node.Protocol = "amqps"
	}
	hasCertificate := cfg.RabbitMQ.TLS.Certificate.IsSet()
	if hasCertificate {
		schemes["certificate"] = securityScheme{Type: "X509"}
	}
	if endpoint.User != "" || !hasCertificate {
		schemes["login"] = securityScheme{Type: "userPassword"}
	}
	node.require(schemes)
	d.Servers, d.Components.SecuritySchemes = map[string]server{}, schemes
	for i, host := range slices.Sorted(slices.Values(endpoint.Hosts)) {
		node.Host = host
		d.Servers["node-"+strconv.Itoa(i+1)] = node
	}
	return endpoint.VirtualHost, nil
}
