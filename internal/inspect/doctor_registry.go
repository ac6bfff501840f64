package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cdcrelay/event"
)

// checkRegistry comes before the checks of Postgres, which encode their sample if it passes.
func (d *doctor) checkRegistry(ctx context.Context) (string, error) {
	schemas := d.cfg.Registry.NewReader()
	if err := schemas.Ping(ctx); err != nil {
		return "", err
	}
	d.schemas, d.subjects = schemas, map[string]bool{}
	return "the schema registry answers", nil
}

// encodeSampled encodes a sampled record as the relay would. It leaves the fault of a subject for checkSubjects to report.
func (d *doctor) encodeSampled(ctx context.Context, record *event.Record) error {
	if d.schemas == nil || record.Subject == "" {
		return nil
	}
	d.subjects[record.Subject] = true
	err := d.schemas.Encode(ctx, record)
	if record.Fault != nil && record.Fault.Cause.OfSubject() {
		record.Fault = nil
	}
	return err
}

// checkSubjects checks those of the sampled rows, and those that follow from the settings and the topics in use.
func (d *doctor) checkSubjects(ctx context.Context) (string, error) {
	if d.schemas == nil {
		d.note(Skipped, "no subject was checked, and no row against a schema", "")
		return "", nil
	}
	for _, topic := range slices.Concat([]string{d.cfg.Routing.Topic}, d.published, slices.Collect(maps.Keys(d.needs))) {
		if subject, known := d.cfg.Routing.SubjectOf(topic); known {
			d.subjects[subject] = true
		}
	}
	if len(d.subjects) == 0 {
		d.note(Skipped, "no subject is known yet, because --subject depends on the rows and the outbox has none", "")
	}
	var usable, unusable []string
	for _, subject := range slices.Sorted(maps.Keys(d.subjects)) {
		schema, fault, err := d.schemas.Latest(ctx, subject)
		switch {
		case err != nil:
			return "", err
		case fault == nil:
			usable = append(usable, fmt.Sprintf("%s (%s, version %d)", subject, schema.Type, schema.Version))
		default:
			if unusable = append(unusable, subject); len(unusable) <= namedThings {
				d.note(Failure, fmt.Sprintf("the events of the subject %q would be parked (%s)", subject, fault.Cause), fault.Detail)
			}
		}
	}
	if len(unusable) > namedThings {
		d.note(Failure, "so would those of "+listed(unusable[namedThings:]), "register a usable schema under each")
	}
	return "every subject has a usable schema: " + listed(usable), nil
}
