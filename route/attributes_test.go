package route

import (
	"slices"
	"testing"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	cebinding "github.com/cloudevents/sdk-go/v2/binding"

	"cdcrelay/event"
)

func readWithSDK(t *testing.T, record *event.Record) error {
	consumed := &sarama.ConsumerMessage{Topic: record.Topic, Value: record.Value}
	for _, header := range record.Headers {
		consumed.Headers = append(consumed.Headers, &sarama.RecordHeader{Key: header.Key, Value: header.Value})
	}
	read, err := cebinding.ToEvent(t.Context(), cekafka.NewMessageFromConsumerMessage(consumed))
	if err != nil {
		return err
	}
	return read.Validate()
}

func TestRowIsParkedOnlyIfTheSDKWouldRejectIt(t *testing.T) {
	plain := defaults
	plain.CloudEvents = false
	for headers, valid := range map[string]bool{
		`{"ce_dataschema": "urn:order:2", "ce_schemaversion": 2, "CE_CorrelationId": "c", "any_name": ""}`: true,
		`{"ce_subject": " ", "ce_dataschema": null, "content-type": "text/xml; charset=utf-8"}`:            true,
		`{"ce_correlation_id": "c"}`: false,
		`{"ce_": "c"}`:               false,
		`{"ce_dataschema": "2"}`:     false,
		`{"content-type": "a b"}`:    false,
	} {
		record := mustRoute(t, newRouter(t, defaults), row("headers", headers))
		if err := readWithSDK(t, record); (err == nil) != valid || (record.Fault == nil) != valid {
			t.Errorf("%s: the SDK says %v and the router %+v, want valid: %t", headers, err, record.Fault, valid)
		}
		if fault := mustRoute(t, newRouter(t, plain), row("headers", headers)).Fault; fault != nil {
			t.Errorf("%s: without CloudEvents, got %+v", headers, fault)
		}
	}
}

func TestBlankAttributesAreNotSent(t *testing.T) {
	router := newRouter(t, withHeaders(t, defaults, "ce_subject=subject"))
	record := mustRoute(t, router, row("type", " ", "subject", "", "headers", `{"ce_tenant": null}`))
	if lines := headerLines(record); len(lines) != usualOwnHeaders || !slices.Contains(lines, "ce_type="+record.Topic) {
		t.Errorf("got %q", lines)
	}
	if err := readWithSDK(t, record); err != nil {
		t.Error(err)
	}
}
