package asyncapi

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/route"
)

// untypedID names the message whose type is not known. No type's id begins with a dash.
const untypedID = "-untyped"

var (
	placeholder = regexp.MustCompile(`\{[^}]*\}`)
	unfitForID  = regexp.MustCompile(`[^a-zA-Z0-9._-]|^-`)
	unfitInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)
)

// Build writes the document. The same settings, kinds of event and schemas always give the same one.
func Build(cfg config.Config, info Info, sample Sample, schemas Schemas) (Document, error) {
	info.Title = cmp.Or(info.Title, "Events from "+cfg.Tables.String())
	info.Description = describeDelivery(cfg)
	document := Document{
		AsyncAPI: specVersion, Info: info, Channels: map[string]channel{}, Operations: map[string]operation{},
		Components: components{Messages: map[string]message{}, Schemas: schemas.byID},
	}
	document.Servers, document.Components.SecuritySchemes = describeServers(cfg)

	for eventType, seen := range kindsOf(cfg, sample, schemas) {
		id := untypedID
		if eventType != "" {
			id = idFor(eventType)
		}
		described := describeMessage(cfg.Routing, eventType, seen, sample.contentType)
		if _, single := cfg.Tables.Single(); !single {
			described.Headers.addTable(cfg.Routing)
		}
		if schemaID, supplied := schemas.idOfType[eventType]; supplied {
			described.Payload = &reference{schemaPointer(schemaID)}
		}
		if cfg.Routing.ValueFormat == route.Registry {
			document.addEncoded(id, described, seen, cfg.Routing, schemas)
		} else {
			document.addMessage(id, described, slices.Collect(maps.Keys(seen.topics)), cfg.Routing)
		}
	}
	if cfg.UsesRabbitMQ() {
		return document.forRabbitMQ(cfg)
	}
	return document, nil
}

// kindsOf returns the kinds of event to describe, by type: those that were sampled, and those that have a file in --schemas.
func kindsOf(cfg config.Config, sample Sample, schemas Schemas) map[string]kind {
	kinds := map[string]kind{}
	maps.Copy(kinds, sample.kinds)
	for eventType := range schemas.idOfType {
		if _, seen := kinds[eventType]; !seen {
			kinds[eventType] = kind{topics: set{cfg.Routing.Topic: true}}
		}
	}
	if len(kinds) == 0 {
		kinds[""] = kind{topics: set{cfg.Routing.Topic: true}}
	}
	return kinds
}

func (d Document) addMessage(id string, described message, topics []string, routing route.Settings) {
	d.Components.Messages[id] = described
	for _, topic := range topics {
		d.channelFor(topic, routing).Messages[id] = reference{"#/components/messages/" + id}
	}
}

// idFor turns a name into an id that AsyncAPI allows. If it replaces characters, it adds a checksum to keep similar names apart.
func idFor(name string) string {
	if id := unfitForID.ReplaceAllString(name, "_"); id != name {
		return fmt.Sprintf("%s_%08x", id, crc32.ChecksumIEEE([]byte(name)))
	}
	return name
}

func describeDelivery(cfg config.Config) string {
	delivery := "An event may arrive more than once, always with the same id header."
	if cfg.ExactlyOnce {
		delivery = "Read with isolation.level=read_committed. Only a replay repeats an event, with the same id header."
	}
	if cfg.Routing.KeyColumn == "" {
		return delivery + " Records have no key, and no order."
	}
	return delivery + " For one topic and key, the first copies are in commit order."
}

// channelFor returns the channel of a topic, or of the topic template, and adds it to the document if it is new.
func (d Document) channelFor(topic string, routing route.Settings) channel {
	id := idFor(topic)
	if known, exists := d.Channels[id]; exists {
		return known
	}
	added := channel{
		Parameters: map[string]parameter{}, Messages: map[string]reference{},
		Bindings: bindings{Kafka: kafkaBinding{Version: bindingVersion}},
	}
	added.Address = placeholder.ReplaceAllStringFunc(topic, func(braced string) string {
		if part, found := strings.CutPrefix(strings.ToLower(strings.Trim(braced, "{} ")), "@"); found && (part == "schema" || part == "table") {
			added.Parameters[part] = parameter{"The name of the outbox's " + part + "."}
			return "{" + part + "}"
		}
		source, _ := route.ParseReference(strings.Trim(braced, "{}")) // The settings have been checked.
		column := source.String()
		name := unfitInName.ReplaceAllString(idFor(column), "_")
		added.Parameters[name] = parameter{"The outbox's column " + column + "."}
		return "{" + name + "}"
	})
	switch {
	case topic == routing.Topic && routing.TopicRegex != "": // AsyncAPI takes no address to mean an unknown one.
		added.Description = fmt.Sprintf("The topic is %s, with %s replaced by %s.", topic, routing.TopicRegex, routing.TopicReplacement)
		added.Address, added.Parameters = "", nil
	case len(added.Parameters) == 0:
		added.Bindings.Kafka.Topic = topic
	}
	d.Channels[id] = added
	d.Operations["send."+id] = operation{Action: "send", Channel: reference{"#/channels/" + id}}
	return added
}

func describeMessage(routing route.Settings, eventType string, seen kind, columnContentType string) message {
	described := message{
		Name: eventType, Headers: describeHeaders(routing, eventType, seen.headers),
		Bindings: bindings{Kafka: kafkaBinding{Version: bindingVersion}},
	}
	switch contentTypes := slices.Collect(maps.Keys(seen.contentTypes)); len(contentTypes) {
	case 0:
		described.ContentType = columnContentType
	case 1:
		described.ContentType = contentTypes[0]
	}
	if routing.KeyColumn != "" {
		described.Bindings.Kafka.Key = new(text("The outbox's column " + routing.Key().String() + "."))
	}
	return described
}

func text(description string) schema { return schema{Type: "string", Description: description} }

func describeHeaders(routing route.Settings, eventType string, sampled set) schema {
	always := map[string]schema{
		"id":  text("The event's id. A duplicate has the same one."),
		"lsn": text("The commit's position in the WAL."),
	}
	sometimes := map[string]schema{}
	for name := range sampled {
		sometimes[name] = text("Set by the service.")
	}
	for _, header := range routing.Headers {
		sometimes[header.Name] = text("The outbox's column " + header.Reference().String() + ", unless it is NULL.")
	}
	sometimes["replay"] = text("Present on a copy that a replay sent.")
	if routing.CloudEvents {
		maps.Copy(always, map[string]schema{
			"ce_specversion": {Type: "string", Const: "1.0"},
			"ce_id":          text("The same as id."),
			"ce_source":      {Type: "string", Format: "uri-reference", Const: routing.Source},
			"ce_type":        {Type: "string", Const: eventType},
			"ce_time":        {Type: "string", Format: "date-time", Description: "The time of the commit."},
			"ce_sequence":    text("Sorts as text in commit order."),
		})
		sometimes["content-type"] = text("Absent for a null value.")
	}
	maps.Copy(sometimes, always)
	return schema{Type: "object", Required: slices.Sorted(maps.Keys(always)), Properties: sometimes}
}

// addTable describes, among a message's headers, what tells the tables of one relay apart.
func (s *schema) addTable(routing route.Settings) {
	s.Properties["table"] = text("The outbox table. An id is unique only within its table.")
	s.Required = append(s.Required, "table")
	if routing.CloudEvents {
		s.Properties["ce_source"] = schema{Type: "string", Format: "uri-reference", Description: "Each table has its own."}
	}
}
