package asyncapi

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/route"
	"cdcrelay/route/schemafmt"
)

// foreignSchema is AsyncAPI's form for a schema in another language than JSON Schema.
type foreignSchema struct {
	Format string    `json:"schemaFormat"`
	Schema jsonValue `json:"schema"`
	// Imports are the files that a Protobuf schema imports, by name.
	Imports map[string]string `json:"x-imports,omitempty"`
}

// subjectsOf returns the subjects of the kind's events in one topic: those that were sampled, or else the one that the settings give.
func (k kind) subjectsOf(topic string, routing route.Settings) []string {
	if subject, known := routing.SubjectOf(topic); known && len(k.subjects[topic]) == 0 {
		return []string{subject}
	}
	return slices.Sorted(maps.Keys(k.subjects[topic]))
}

// AddRegistered adds the latest schema of each subject that the document will name. It warns of a subject without one.
func (s *Schemas) AddRegistered(ctx context.Context, cfg config.Config, sample Sample, log *slog.Logger) error {
	if s.idOfSubject = map[string]string{}; s.byID == nil {
		s.byID = map[string]jsonValue{}
	}
	subjects := set{}
	for _, seen := range kindsOf(cfg, sample, *s) {
		for topic := range seen.topics {
			for _, subject := range seen.subjectsOf(topic, cfg.Routing) {
				subjects[subject] = true
			}
		}
	}
	reader := cfg.Registry.NewReader()
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		latest, fault, err := reader.Latest(ctx, subject)
		if err != nil {
			return err
		}
		if fault != nil {
			log.Warn("a payload is not described", "subject", subject, "cause", fault.Cause, "fix", fault.Detail)
			continue
		}
		id := "subject." + idFor(subject)
		if err := s.add(id, latest.Source); err != nil {
			return problem.New(problem.Setup, "the schema of subject %q cannot be put in the document: %v", subject, err).
				WithFix("register a version that refers to its parts by JSON pointers, such as #/definitions/amount")
		}
		s.idOfSubject[subject] = id
	}
	return nil
}

func (s *Schemas) add(id string, source schemafmt.Source) error {
	switch source.Type {
	case sr.TypeAvro:
		text, err := source.StandaloneAvro()
		s.byID[id] = foreignSchema{Format: "application/vnd.apache.avro+json;version=1.9.0", Schema: json.RawMessage(text)}
		return err
	case sr.TypeProtobuf:
		described := foreignSchema{Format: "application/vnd.google.protobuf;version=3", Schema: source.Schema.Schema, Imports: map[string]string{}}
		for _, imported := range source.Imports {
			described.Imports[imported.Name] = imported.Text
		}
		s.byID[id] = described
		return nil
	default:
		return s.addJSONSchema(id, source)
	}
}

// addJSONSchema adds the schema and each of its references, with every $ref pointing into the document.
func (s *Schemas) addJSONSchema(id string, source schemafmt.Source) error {
	texts := map[string]string{id: source.Schema.Schema}
	idOf := func(imported schemafmt.Import) string { return id + "." + idFor(imported.Name) }
	for _, imported := range source.Imports {
		texts[idOf(imported)] = imported.Text
	}
	for ownID, text := range texts {
		if !strings.HasPrefix(strings.TrimSpace(text), "{") { // It is true or false.
			s.byID[ownID] = json.RawMessage(text)
			continue
		}
		root, err := parseSchema([]byte(text))
		if err != nil {
			return err
		}
		s.byID[ownID] = root
		err = repoint(root, func(ref string) (string, error) {
			location, pointer, _ := strings.Cut(ref, "#")
			imported, isImported := source.ImportAt(location)
			switch {
			case pointer != "" && pointer[0] != '/', location != "" && !isImported:
				return "", fmt.Errorf("the reference %q goes by an anchor or an $id", ref)
			case location != "":
				return schemaPointer(idOf(imported)) + pointer, nil
			}
			return schemaPointer(ownID) + pointer, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// addEncoded adds the messages of a kind whose payloads are encoded. A kind with several subjects has a message for each.
func (d Document) addEncoded(id string, described message, seen kind, routing route.Settings, schemas Schemas) {
	topicsOf := map[string][]string{}
	for topic := range seen.topics {
		subjects := seen.subjectsOf(topic, routing)
		if len(subjects) == 0 {
			subjects = []string{""}
		}
		for _, subject := range subjects {
			topicsOf[subject] = append(topicsOf[subject], topic)
		}
	}
	described.Bindings.Kafka.SchemaIDLocation = "payload"
	for subject, topics := range topicsOf {
		ownID, own := id, described
		if len(topicsOf) > 1 && subject != "" {
			ownID += "." + idFor(subject)
		}
		if schemaID, registered := schemas.idOfSubject[subject]; registered {
			own.Payload = &reference{schemaPointer(schemaID)}
		}
		d.addMessage(ownID, own, topics, routing)
	}
}
