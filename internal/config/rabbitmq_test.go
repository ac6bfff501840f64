package config

import (
	"reflect"
	"strings"
	"testing"

	"cdcrelay/internal/problem"
)

// valuesOf reads NAME=VALUE words.
func valuesOf(words string) values {
	given := values{}
	for word := range strings.FieldsSeq(words) {
		name, text, _ := strings.Cut(word, "=")
		given[name] = value{text: text, origin: "--" + name}
	}
	return given
}

func TestWhatRabbitMQCannotObeyIsRefusedByName(t *testing.T) {
	const rabbit = "rabbitmq-url=amqp://relay:hunter2@a exchange=events "
	for words, mention := range map[string]string{
		rabbit + "delivery=at-least-once compression=none": "",
		rabbit + "brokers=k":                       "--brokers and --rabbitmq-url",
		"exchange=events brokers=k":                "--brokers and --exchange",
		rabbit + "delivery=exactly-once":           "--delivery: RabbitMQ cannot",
		rabbit + "partition-column=p":              "--partition-column: RabbitMQ has no",
		rabbit + "compression=zstd":                "--compression: RabbitMQ has no",
		rabbit + "kafka-password=hunter2":          "--kafka-password does not apply",
		rabbit + "header=cloudEvents_id=tenant":    "--header: with RabbitMQ",
		rabbit + "header=content-type=media":       "",
		rabbit + "header=CC=tenant":                "--header: with RabbitMQ",
		rabbit + "rabbitmq-url-file=f":             "both",
		rabbit + "rabbitmq-password-file=f":        "both",
		rabbit + "rabbitmq-ca-file=f":              "amqps://",
		rabbit + "exchange=amqp://relay:hunter2@a": "belongs in --rabbitmq-url",
		"rabbitmq-url=relay:hunter2@a":             "--rabbitmq-url: ",
		"rabbitmq-url=amqp://a":                    "--exchange",
		"exchange=events":                          "--rabbitmq-url",
	} {
		config, err := fromValues(valuesOf(words))
		if err == nil {
			err = config.RequireBrokers()
		}
		if err == nil && mention == "" {
			continue
		}
		if problem.KindOf(err) != problem.Usage || mention == "" || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want a mention of %q", words, err, mention)
		}
	}
}

func TestFleetSharesNoSettingWithAnotherDestination(t *testing.T) {
	const kafka, rabbit = "brokers=k kafka-sasl=plain compression=lz4", "rabbitmq-url=amqp://relay@a rabbitmq-password-file=p exchange=e"
	for _, c := range []struct{ own, shared, want string }{
		{"rabbitmq-url=amqp://b", kafka, ""},
		{"brokers=k", rabbit, ""},
		{"rabbitmq-url=amqp://relay@b", rabbit, "exchange=e"},
		{"rabbitmq-url-file=f", rabbit, "exchange=e"},
		{"exchange=mine", rabbit, rabbit},
	} {
		if got := sharedFor(valuesOf(c.own), valuesOf(c.shared)); !reflect.DeepEqual(got, valuesOf(c.want)) {
			t.Errorf("a relay with %q gets %v of %q, want %q", c.own, got, c.shared, c.want)
		}
	}
}
