//go:build servers

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/route"
	. "cdcrelay/test/rig"
)

// randomJSON writes a document from few names, so that paths often find something and names often repeat.
func randomJSON(random *rand.Rand, depth int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	space := func() string { return pick("", "", " ", "\n\t", "\r\n ") }
	var parts []string
	switch kind := random.IntN(8); {
	case depth > 0 && kind < 4:
		for range random.IntN(6) {
			name := pick(`"a"`, `"a"`, `"\u0061"`, `"A"`, `"0"`, `""`, `"é"`, `"\u00e9"`, `"a.b"`, `"*"`, `"it's \"\\"`)
			parts = append(parts, space()+name+space()+":"+randomJSON(random, depth-1))
		}
		return space() + "{" + strings.Join(parts, ",") + space() + "}" + space()
	case depth > 0 && kind < 6:
		for range random.IntN(4) {
			parts = append(parts, randomJSON(random, depth-1))
		}
		return space() + "[" + strings.Join(parts, ",") + space() + "]" + space()
	case kind%2 == 0:
		for range random.IntN(4) {
			parts = append(parts, pick("x", " ", "é", "😀", `\ud83d\uDE00`, `\ufffd`, `\u0001`, `\"`, `\\`, `\/`, `\b\f\n\r\t`, `\\u0000`, "}", "]", ",", ":", "null"))
		}
		return space() + `"` + strings.Join(parts, "") + `"` + space()
	}
	return space() + pick("null", "true", "false", "0", "-0", "42", "1.50", "1e2", "-1.0E-3", "1E+400", "12345678901234567890123") + space()
}

func TestMembersMeanWhatPostgresOperatorsDo(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	random := rand.New(rand.NewPCG(1, 2))
	documents := make([]string, 1500)
	for i := range documents {
		documents[i] = randomJSON(random, 3)
	}
	r.Exec(`CREATE TABLE documents AS SELECT d AS text, d::json AS json, d::jsonb AS jsonb FROM unnest($1::text[]) d`, documents)
	paths := []string{
		`->>'a'`, `->>'A'`, `->>'0'`, `->>''`, `->>'é'`, `->>'a.b'`, `->>'*'`, `->>'it''s "\'`, `->>0`, `->>1`, `->> -1`, `->> -3`,
		`->'a'->>'a'`, `->'a'->>0`, `->0->>'a'`, `-> -1->> -1`, `->'a'->'a'->>'é'`, `->'a'->0->>0`,
	}
	for column, oid := range map[string]uint32{"text": pgtype.TextOID, "json": pgtype.JSONOID, "jsonb": pgtype.JSONBOID} {
		for _, operators := range paths {
			source, err := route.ParseReference(column + operators)
			Must(t, err)
			var document string
			var want *string
			found, path := 0, source.Member.Path()
			rows, _ := r.DB.Query(t.Context(), fmt.Sprintf(`SELECT concat(%[1]q), %[1]q::%s %s FROM documents`, column, strings.Replace(column, "text", "json", 1), operators))
			_, err = pgx.ForEachRow(rows, []any{&document, &want}, func() error {
				got, err := path.Read([]byte(document), oid)
				if err != nil || (got == nil) != (want == nil) || want != nil && string(got) != *want {
					return fmt.Errorf("%s of %s is %q (%w), which is not what Postgres gives", source, document, got, err)
				}
				if want != nil {
					found++
				}
				return nil
			})
			Must(t, err)
			if found == 0 {
				t.Errorf("no document has %s", source)
			}
		}
	}
}

func TestTextIsJSONIfPostgresSaysSo(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	random := rand.New(rand.NewPCG(3, 4))
	documents := []string{"", " ", "\uFEFF{}", "NaN", "{'a': 1}", `{"a": 01}`, `{"a": 1,}`, "{} {}", "\f{}"}
	for range 1500 {
		damaged := []rune(randomJSON(random, 2))
		damaged[random.IntN(len(damaged))] = []rune("{}[]\",:\\ \n0e.-x")[random.IntN(15)]
		documents = append(documents, string(damaged))
	}
	r.Exec(`CREATE FUNCTION is_json(document text) RETURNS boolean LANGUAGE plpgsql AS
		'BEGIN RETURN document::json IS NOT NULL; EXCEPTION WHEN invalid_text_representation THEN RETURN false; END'`)
	path := route.Member("->>absent").Path()
	for i, want := range Column[bool](r, `SELECT is_json(d) FROM unnest($1::text[]) WITH ORDINALITY given (d, n) ORDER BY n`, documents) {
		if _, err := path.Read([]byte(documents[i]), pgtype.TextOID); (err == nil) != want {
			t.Errorf("%q: got %v, and Postgres says that it is JSON: %t", documents[i], err, want)
		}
	}
}
