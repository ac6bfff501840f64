package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/route/schemafmt"
)

// maxImports bounds the schemas that one version refers to, directly or not.
const maxImports = 1000

// namedVersion is a referenced version, with the name by which it is referred to.
type namedVersion struct {
	name string
	sr.SubjectSchema
}

// imports fetches what a version refers to, directly or not, with one text for each name.
//
// Two references can give one name to different texts, usually because only one of them has moved on to a new version of a
// shared schema. Protobuf's fields are numbered, so the newer version serves both. In the other formats either text could be
// wrong for one of the referrers, and so the version is unusable.
func (f fetching) imports(ctx context.Context, version sr.SubjectSchema) ([]schemafmt.Import, error) {
	var found, kept []namedVersion
	if err := f.addImports(ctx, &found, version, map[sr.SchemaReference]bool{}); err != nil {
		return nil, err
	}
	for _, next := range found {
		switch i := slices.IndexFunc(kept, func(earlier namedVersion) bool { return earlier.name == next.name }); {
		case i < 0:
			kept = append(kept, next)
		case version.Type == sr.TypeProtobuf && kept[i].Subject == next.Subject:
			if next.Version > kept[i].Version {
				kept[i] = next
			}
		case kept[i].Schema.Schema != next.Schema.Schema:
			return nil, unusable{fmt.Errorf("its references give the name %q to both version %d of subject %q and version %d of subject %q",
				next.name, kept[i].Version, kept[i].Subject, next.Version, next.Subject)}
		}
	}
	imports := make([]schemafmt.Import, len(kept))
	for i, imported := range kept {
		imports[i] = schemafmt.Import{Name: imported.name, Text: imported.Schema.Schema}
	}
	return imports, nil
}

// addImports appends each reference after those that it has itself.
func (f fetching) addImports(ctx context.Context, found *[]namedVersion, referrer sr.SubjectSchema, seen map[sr.SchemaReference]bool) error {
	for _, reference := range referrer.References {
		// A reference without a context of its own, as in :.shop:money, is in that of its referrer.
		if rest, qualified := strings.CutPrefix(referrer.Subject, ":."); qualified && !strings.HasPrefix(reference.Subject, ":.") {
			schemaContext, _, _ := strings.Cut(rest, ":")
			reference.Subject = ":." + schemaContext + ":" + reference.Subject
		}
		if seen[reference] {
			continue
		}
		if seen[reference] = true; len(seen) > maxImports {
			return unusable{fmt.Errorf("it has over %d references", maxImports)}
		}
		imported, err := f.version(ctx, reference.Subject, reference.Version)
		if isMissing(err) {
			return unusable{fmt.Errorf("it refers to version %d of subject %q, which the registry lacks", reference.Version, reference.Subject)}
		}
		if err == nil {
			err = f.addImports(ctx, found, imported, seen)
		}
		if err != nil {
			return err
		}
		*found = append(*found, namedVersion{reference.Name, imported})
	}
	return nil
}
