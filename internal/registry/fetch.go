package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/route/schemafmt"
)

const (
	// maxVersions is how many of a subject's newest versions an event is tried under.
	maxVersions = 100
	// latestVersion is how the registry spells "latest".
	latestVersion = -1
)

// progress keeps the numbered versions that a fetch has read, until that fetch has succeeded. Otherwise a subject with many
// versions or references would never get past a rate limit.
type progress map[sr.SubjectVersion]sr.SubjectSchema

// unusable is the error of a version that the registry has, and that nothing can be encoded under.
type unusable struct{ error }

// fetch reads a subject's latest version, and the earlier ones if asked. It reuses what is unchanged in the answer before.
// A missing or unusable subject is an answer too. An error means that the registry has not said.
func (c *client) fetch(ctx context.Context, name string, before *answer, withEarlier bool, read *progress) (*answer, error) {
	if before == nil {
		before = &answer{}
	}
	if *read == nil {
		*read = progress{}
	}
	f := fetching{client: c, before: before, read: *read}
	found := &answer{asked: time.Now()}
	newest, err := c.readVersion(ctx, name, latestVersion)
	var schema *schemafmt.Schema
	if err == nil {
		schema, err = f.compile(ctx, newest)
	}
	if flaw, isUnusable := errors.AsType[unusable](err); isUnusable {
		found.fault = &event.Fault{Cause: event.BadSchema, Detail: fmt.Sprintf(
			"version %d of subject %q cannot be used: %s; register a version that can", newest.Version, name, brief(flaw.Error()))}
	} else if isMissing(err) {
		found.fault = &event.Fault{Cause: event.SubjectMissing, Detail: fmt.Sprintf(
			"the schema registry has no subject %q; register a schema under it, or correct --subject", name)}
	} else if err != nil {
		return nil, err
	} else if found.versions = []*schemafmt.Schema{schema}; withEarlier {
		if found.versions, err = f.addEarlier(ctx, found.versions); err != nil {
			return nil, err
		}
		found.complete = true
	}
	if found.missingSince = found.asked; before.fault != nil {
		found.missingSince = before.missingSince
	}
	*read = nil
	return found, nil
}

// readVersion is the library's SchemaByVersion, except that it keeps the encoding rules, such as the encryption of a whole
// payload. The library has no field for them. A writer must apply them like domain rules, so they are added to those.
func (c *client) readVersion(ctx context.Context, name string, number int) (sr.SubjectSchema, error) {
	var found struct {
		sr.SubjectSchema
		RuleSet struct{ DomainRules, EncodingRules []sr.SchemaRule } `json:"ruleSet"`
	}
	version := strconv.Itoa(number)
	if number == latestVersion {
		version = "latest"
	}
	err := c.sr.Do(ctx, http.MethodGet, "/subjects/"+url.PathEscape(name)+"/versions/"+version, nil, &found)
	found.Subject = name
	found.SchemaRuleSet = &sr.SchemaRuleSet{DomainRules: slices.Concat(found.RuleSet.DomainRules, found.RuleSet.EncodingRules)}
	return found.SubjectSchema, err
}

// fetching is one call of fetch.
type fetching struct {
	*client
	before *answer
	read   progress
}

// addEarlier appends the versions below the latest, the newest first. It passes over those that cannot be used.
func (f fetching) addEarlier(ctx context.Context, versions []*schemafmt.Schema) ([]*schemafmt.Schema, error) {
	newest := versions[0]
	numbers, err := f.sr.SubjectVersions(ctx, newest.Subject)
	if err != nil {
		return nil, err
	}
	slices.Sort(numbers)
	for _, number := range slices.Backward(numbers[max(0, len(numbers)-maxVersions):]) {
		if number >= newest.Version {
			continue
		}
		// A subject that was deleted and made again uses its numbers again. It then has another latest version too.
		known := slices.IndexFunc(f.before.versions, func(s *schemafmt.Schema) bool { return s.Version == number })
		if known >= 0 && f.before.versions[0] == newest {
			versions = append(versions, f.before.versions[known])
			continue
		}
		earlier, err := f.version(ctx, newest.Subject, number)
		var schema *schemafmt.Schema
		if err == nil {
			schema, err = f.compile(ctx, earlier)
		}
		if _, isUnusable := errors.AsType[unusable](err); err == nil {
			versions = append(versions, schema)
		} else if !isUnusable && !isMissing(err) {
			return nil, err
		}
	}
	return versions, nil
}

func (f fetching) version(ctx context.Context, name string, number int) (sr.SubjectSchema, error) {
	key := sr.SubjectVersion{Subject: name, Version: number}
	if schema, isRead := f.read[key]; isRead {
		return schema, nil
	}
	schema, err := f.readVersion(ctx, name, number)
	if err == nil {
		f.read[key] = schema
	}
	return schema, err
}

// compile fetches a version's references and compiles it, unless the answer before has the very same version.
func (f fetching) compile(ctx context.Context, version sr.SubjectSchema) (*schemafmt.Schema, error) {
	if version.ID <= 0 || version.Schema.Schema == "" && version.Type != sr.TypeProtobuf {
		return nil, errNoSchema
	}
	for _, known := range f.before.versions {
		if known.ID == version.ID && known.Version == version.Version && known.Schema.Schema == version.Schema.Schema &&
			slices.Equal(known.References, version.References) {
			return known, nil
		}
	}
	imports, err := f.imports(ctx, version)
	if err != nil {
		return nil, err
	}
	schema, err := schemafmt.Compile(schemafmt.Source{SubjectSchema: version, Imports: imports})
	if err != nil {
		return nil, unusable{err}
	}
	return schema, nil
}

var errNoSchema = errors.New("its answer holds no schema")

// isMissing reports whether the registry itself has said that it lacks a subject or a version. Any other 404 comes from a
// wrong URL or a proxy, and must park nothing.
func isMissing(err error) bool {
	const subjectNotFound, versionNotFound = 40401, 40402
	refusal, ok := errors.AsType[*sr.ResponseError](err)
	return ok && refusal.StatusCode == http.StatusNotFound && (refusal.ErrorCode == subjectNotFound || refusal.ErrorCode == versionNotFound)
}

// brief makes a library's error fit on one line of a fault.
func brief(text string) string {
	const limit = 300
	if text = strings.Join(strings.Fields(text), " "); len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return display.Printable(text)
}
