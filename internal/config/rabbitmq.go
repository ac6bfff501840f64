package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode"

	"cdcrelay/internal/credentials"
	"cdcrelay/internal/problem"
	"cdcrelay/publish/rabbitmq"
)

var rabbitMQSettings = slices.Concat(rabbitMQAddressSettings, []setting{
	{name: "exchange", usage: "the `name` of the exchange to publish to, or " + rabbitmq.DefaultExchange + " for the default one",
		apply: store(checked(checkExchange), func(c *Config) *string { return &c.RabbitMQ.Exchange })},
}, rabbitMQSecuritySettings)

var rabbitMQAddressSettings = []setting{
	{name: "rabbitmq-url", usage: "a `URL` such as amqps://user@host-1,host-2/vhost, in place of --brokers",
		apply: func(c *Config, text string) (err error) {
			if c.RabbitMQ.URL = text; text != "" {
				_, err = rabbitmq.ParseURL(text)
			}
			return err
		}},
	path("rabbitmq-url-file", "a `file` with the RabbitMQ URL, read at each connection",
		func(c *Config) *credentials.File { return &c.RabbitMQ.URLFile }),
}

var rabbitMQSecuritySettings = []setting{
	path("rabbitmq-password-file", "a `file` with only the RabbitMQ password, read at each connection",
		func(c *Config) *credentials.File { return &c.RabbitMQ.PasswordFile }),
	path("rabbitmq-ca-file", "a PEM `file` with the nodes' CA (default: the system's)",
		func(c *Config) *credentials.File { return &c.RabbitMQ.TLS.CA }),
	path("rabbitmq-cert-file", "a PEM `file` with the relay's certificate, for mutual TLS",
		func(c *Config) *credentials.File { return &c.RabbitMQ.TLS.Certificate }),
	path("rabbitmq-key-file", "a PEM `file` with that certificate's key (default: the certificate's file)",
		func(c *Config) *credentials.File { return &c.RabbitMQ.TLS.Key }),
}

func checkExchange(name string) error {
	const longest = 255
	switch {
	case len(name) > longest || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("not the name of an exchange")
	case strings.HasPrefix(strings.ToLower(name), "amqp://") || strings.HasPrefix(strings.ToLower(name), "amqps://"):
		return errors.New("a URL, which belongs in --rabbitmq-url") // The name is shown in messages, and a URL may hold a password.
	case name != "" && isCleared(name):
		return errors.New("an empty name")
	}
	return nil
}

// UsesRabbitMQ reports whether any setting of RabbitMQ is given, which makes it the destination.
func (c Config) UsesRabbitMQ() bool { return c.RabbitMQ != rabbitmq.Destination{} }

// checkRabbitMQ refuses, by name, each setting that RabbitMQ cannot obey.
func (c Config) checkRabbitMQ(given values) error {
	if !c.UsesRabbitMQ() {
		return nil
	}
	firstOf := func(group []setting) (origin string) {
		for _, setting := range group {
			if chosen := given[setting.name]; chosen.text != "" {
				origin = cmp.Or(origin, chosen.origin)
			}
		}
		return origin
	}
	origin := func(name string) string { return given[name].origin }
	if err := firstBroken([]rule{
		{len(c.Brokers) > 0, origin("brokers") + " and " + firstOf(rabbitMQSettings) + " are both set, and a relay has one destination",
			"remove the settings of the other; to publish to both, run two relays, each with its own --slot"},
		{c.RabbitMQ.URL != "" && c.RabbitMQ.URLFile.IsSet(), "both --rabbitmq-url and --rabbitmq-url-file are set", "remove one of the two"},
		{c.ExactlyOnce, origin("delivery") + ": RabbitMQ cannot deliver exactly-once",
			"remove the setting, and have consumers skip a message_id that they have seen"},
		{c.Routing.PartitionColumn != "", origin("partition-column") + ": RabbitMQ has no partitions",
			"remove the setting; to choose among queues, put the column in --topic"},
		{c.CreateTopics != nil, origin("create-topics") + ": RabbitMQ has no topics to create, and the relay declares no queues",
			"remove the setting, and declare the exchange, the queues and their bindings yourself"},
		{c.Compression != "none", origin("compression") + ": RabbitMQ has no compressed batches", "remove the setting"},
		{firstOf(kafkaSecuritySettings) != "", firstOf(kafkaSecuritySettings) + " does not apply to RabbitMQ",
			"remove it; the login goes in --rabbitmq-url, and certificates in --rabbitmq-ca-file and --rabbitmq-cert-file"},
	}); err != nil {
		return err
	}
	for _, header := range c.Routing.Headers {
		// A content type is no header there, but it is sent.
		if header.Name != "content-type" && c.RabbitMQ.HeaderName(header.Name, c.Routing.CloudEvents) == "" {
			return problem.New(problem.Usage, "%s: with RabbitMQ, the header %q is reserved: the relay sets key and its CloudEvents attributes, "+
				"an event's CC and BCC would route it elsewhere, and x-amqp-1.0-* would be decoded", origin("header"), header.Name).
				WithFix("give the header another name")
		}
	}
	return nil
}

// requireRabbitMQ is RequireBrokers for RabbitMQ. A file that cannot be read is left to the connection, which retries it
// during a rotation.
func (c Config) requireRabbitMQ() error {
	switch _, err := c.RabbitMQ.Endpoint(); {
	case !c.HasBrokers():
		return problem.New(problem.Usage, "RabbitMQ's address is not set").WithFix("pass --rabbitmq-url amqp://host, or set CDCRELAY_RABBITMQ_URL")
	case c.RabbitMQ.Exchange == "":
		return problem.New(problem.Usage, "no exchange is set").
			WithFix("name one in --exchange; %s sends each event to the queue that is named like its topic", rabbitmq.DefaultExchange)
	case problem.KindOf(err) == problem.Usage:
		return err
	}
	return nil
}
