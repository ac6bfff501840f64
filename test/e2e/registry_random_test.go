//go:build servers

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	. "cdcrelay/test/rig"
)

func TestRandomAvroIsReadBackAsItWasInserted(t *testing.T) {
	t.Parallel()
	readsBackRandomAvro(t, 1, 60)
}

func readsBackRandomAvro(t *testing.T, seed uint64, schemas int) {
	const valuesEach = 15
	r := New(t, Options{})
	r.UseRegistry()
	r.Env["CDCRELAY_SUBJECT"] = "{@topic}-{type}"
	r.MustRun("init")
	r.StartRelay()
	g, want := &avroGenerator{Rand: rand.New(rand.NewPCG(seed, 0))}, map[string]string{}
	for i := range schemas {
		g.named = nil
		root, eventType := g.record(3), fmt.Sprint("T", i)
		r.Register(r.Topic("order")+"-"+eventType, sr.Schema{Schema: toJSON(root.schema)})
		var payloads, readings []string
		for range valuesEach {
			payload, reading := root.draw()
			payloads, readings = append(payloads, toJSON(payload)), append(readings, toJSON(reading))
		}
		for j, id := range Column[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT 'order', $1::text, $1, payload::jsonb FROM unnest($2::text[]) payload RETURNING id::text`, eventType, payloads) {
			want[id] = readings[j]
		}
	}
	Eventually(t, "every event is published or parked", func() bool { return r.Published()+r.Parked() == len(want) })
	if parked := Column[string](r, `SELECT detail || ': ' || payload::text FROM cdcrelay.dead_letters JOIN outbox ON id::text = event_id LIMIT 5`); len(parked) > 0 {
		t.Fatalf("events are parked:\n%s", strings.Join(parked, "\n"))
	}
	wantReadings(r, want)
}

func toJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

type jsonObject = map[string]any

// randomAvro is an Avro type with a source of its values.
type randomAvro struct {
	schema any
	// name is that of its branch in a union.
	name string
	// kinds has a letter for each kind of JSON that the type takes: boolean, number, string, array or object.
	kinds string
	// draw returns a value as a service would write it, and as testdata/registry/read.py must print it.
	draw func() (payload, reading any)
}

type avroGenerator struct {
	*rand.Rand
	names int
	// named are the types of the present schema that a later field may refer to.
	named []randomAvro
}

func (g *avroGenerator) newName(prefix string) string {
	g.names++
	return fmt.Sprint(prefix, g.names)
}

func oneOf[T any](g *avroGenerator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *avroGenerator) anyType(depth int) randomAvro {
	if depth > 0 && g.IntN(3) == 0 {
		return g.union(depth)
	}
	return g.noUnion(depth)
}

func (g *avroGenerator) noUnion(depth int) randomAvro {
	switch choice := g.IntN(10); {
	case choice == 0 && len(g.named) > 0:
		return oneOf(g, g.named...)
	case choice < 3 && depth > 0:
		return g.record(depth - 1)
	case choice < 5 && depth > 0:
		return g.collection(depth - 1)
	}
	return oneOf(g, g.primitive, g.primitive, g.enum, g.fixed, g.decimal, g.time, g.time)()
}

// define lets later fields refer to the type by its name.
func (g *avroGenerator) define(t randomAvro) randomAvro {
	g.named = append(g.named, randomAvro{t.name, t.name, t.kinds, t.draw})
	return t
}

func same(value any) (payload, reading any) { return value, value }

func (g *avroGenerator) text() string {
	var text strings.Builder
	for range g.IntN(6) {
		text.WriteString(oneOf(g, "a", "null", "é", "\"", "\\", "\n", "🎁", " ", "1", "."))
	}
	return text.String()
}

func (g *avroGenerator) base64(size int) string {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(g.Uint32())
	}
	return base64.StdEncoding.EncodeToString(data)
}

func (g *avroGenerator) primitive() randomAvro {
	return oneOf(g,
		randomAvro{"boolean", "boolean", "b", func() (any, any) { return same(g.IntN(2) == 0) }},
		randomAvro{"int", "int", "n", func() (any, any) {
			return same(oneOf(g, 0, math.MinInt32, math.MaxInt32, int32(g.Uint32())>>g.IntN(32)))
		}},
		randomAvro{"long", "long", "n", func() (any, any) { return same(oneOf(g, math.MinInt64, math.MaxInt64, int64(g.Uint64())>>g.IntN(64))) }},
		randomAvro{"float", "float", "n", func() (any, any) {
			value := float32(math.Ldexp(g.NormFloat64(), g.IntN(240)-130))
			return value, float64(value)
		}},
		randomAvro{"double", "double", "n", func() (any, any) { return same(math.Ldexp(g.NormFloat64(), g.IntN(2050)-1050)) }},
		randomAvro{"string", "string", "s", func() (any, any) { return same(g.text()) }},
		randomAvro{"bytes", "bytes", "s", func() (any, any) { return same(g.base64(g.IntN(9))) }},
		randomAvro{jsonObject{"type": "string", "logicalType": "uuid"}, "string", "s", func() (any, any) {
			return same(fmt.Sprintf("%08x-52f7-4a38-9d0c-%012x", g.Uint32(), g.Uint64()>>16))
		}},
	)
}

func (g *avroGenerator) enum() randomAvro {
	name, symbols := g.newName("kinds.Enum"), []string{"A", "b", "C_1"}
	return g.define(randomAvro{jsonObject{"type": "enum", "name": name, "symbols": symbols}, name, "s", func() (any, any) { return same(oneOf(g, symbols...)) }})
}

func (g *avroGenerator) fixed() randomAvro {
	name, size := g.newName("kinds.Fixed"), 1+g.IntN(8)
	return g.define(randomAvro{jsonObject{"type": "fixed", "name": name, "size": size}, name, "s", func() (any, any) { return same(g.base64(size)) }})
}

func (g *avroGenerator) decimal() randomAvro {
	precision := 1 + g.IntN(28)
	scale := g.IntN(precision + 1)
	schema := jsonObject{"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
	t := randomAvro{schema, "bytes", "ns", func() (any, any) {
		digits := oneOf(g, "", "-")
		for range 1 + g.IntN(precision) {
			digits += oneOf(g, "0", "1", "5", "9")
		}
		value, _ := new(big.Rat).SetString(fmt.Sprint(digits, "e-", scale))
		text := value.FloatString(scale)
		return oneOf[any](g, text, json.Number(text)), text
	}}
	if g.IntN(2) == 0 {
		t.name = g.newName("kinds.Decimal")
		schema["type"], schema["name"], schema["size"] = "fixed", t.name, 12
		return g.define(t)
	}
	return t
}

func (g *avroGenerator) time() randomAvro {
	const local, day = "2006-01-02T15:04:05.000000", 24 * time.Hour
	type form struct {
		base, logical, layout string
		unit                  time.Duration
	}
	f := oneOf(g, form{"int", "date", time.DateOnly, day},
		form{"int", "time-millis", "15:04:05.000000", time.Millisecond}, form{"long", "time-micros", "15:04:05.000000", time.Microsecond},
		form{"long", "timestamp-millis", local + "-07:00", time.Millisecond}, form{"long", "timestamp-micros", local + "-07:00", time.Microsecond},
		form{"long", "local-timestamp-millis", local, time.Millisecond}, form{"long", "local-timestamp-micros", local, time.Microsecond})
	return randomAvro{jsonObject{"type": f.base, "logicalType": f.logical}, f.base, "ns", func() (any, any) {
		century := int64(36500 * day / f.unit)
		count := g.Int64N(2*century) - century
		if strings.HasPrefix(f.logical, "time-") {
			count = g.Int64N(int64(day / f.unit))
		}
		at := time.Unix(0, 0).UTC().Add(time.Duration(count) * f.unit)
		written := at
		if strings.HasPrefix(f.logical, "timestamp-") {
			written = at.In(time.FixedZone("", 1800*(g.IntN(48)-24)))
		}
		return oneOf[any](g, count, written.Format(f.layout)), at.Format(f.layout)
	}}
}

func (g *avroGenerator) collection(depth int) randomAvro {
	element := g.anyType(depth)
	if g.IntN(2) == 0 {
		return randomAvro{jsonObject{"type": "array", "items": element.schema}, "array", "a", func() (any, any) {
			size := g.IntN(4)
			payload, reading := make([]any, size), make([]any, size)
			for i := range size {
				payload[i], reading[i] = element.draw()
			}
			return payload, reading
		}}
	}
	return randomAvro{jsonObject{"type": "map", "values": element.schema}, "map", "o", func() (any, any) {
		payload, reading := jsonObject{}, jsonObject{}
		for range g.IntN(4) {
			key := g.text()
			payload[key], reading[key] = element.draw()
		}
		return payload, reading
	}}
}

func (g *avroGenerator) record(depth int) randomAvro {
	type field struct {
		randomAvro
		// A field with a default may be left out, and is then read as that.
		name       string
		hasDefault bool
		omitted    any
	}
	var fields []field
	var declared []any
	for range 1 + g.IntN(5) {
		f := field{randomAvro: g.anyType(depth), name: g.newName("f")}
		declaration := jsonObject{"name": f.name, "type": f.schema}
		if branches, isUnion := f.schema.([]any); isUnion {
			f.hasDefault = branches[0] == "null"
		} else if plain, _ := f.schema.(string); slices.Contains([]string{"boolean", "int", "long", "string"}, plain) {
			_, f.omitted = f.draw()
			f.hasDefault = true
		}
		if f.hasDefault {
			declaration["default"] = f.omitted
		}
		fields, declared = append(fields, f), append(declared, declaration)
	}
	name := g.newName(oneOf(g, "shop.Record", "shop.eu.Record"))
	return g.define(randomAvro{jsonObject{"type": "record", "name": name, "fields": declared}, name, "o", func() (any, any) {
		payload, reading := jsonObject{}, jsonObject{}
		for _, f := range fields {
			if reading[f.name] = f.omitted; !f.hasDefault || g.IntN(3) > 0 {
				payload[f.name], reading[f.name] = f.draw()
			}
		}
		return payload, reading
	}})
}

// union names the branch of a value whenever another branch takes the same kind of JSON.
func (g *avroGenerator) union(depth int) randomAvro {
	var branches []randomAvro
	var schema []any
	isMap := func(t randomAvro) bool { return t.name == "map" }
	overlaps := func(t randomAvro) bool {
		return slices.ContainsFunc(branches, func(other randomAvro) bool { return other.name != t.name && strings.ContainsAny(other.kinds, t.kinds) })
	}
	for range 1 + g.IntN(3) {
		defined, next := len(g.named), g.noUnion(depth)
		taken := slices.ContainsFunc(branches, func(other randomAvro) bool { return other.name == next.name })
		// A value that names its branch could be taken for a map, so a union with a map has no overlaps.
		withNext := append(slices.Clone(branches), next)
		if taken || slices.ContainsFunc(withNext, isMap) && slices.ContainsFunc(withNext, overlaps) {
			g.named = g.named[:defined]
			continue
		}
		branches, schema = withNext, append(schema, next.schema)
	}
	nullable := g.IntN(3) > 0
	if nullable {
		schema = slices.Insert(schema, oneOf(g, 0, len(schema)), any("null"))
	}
	return randomAvro{schema: schema, draw: func() (any, any) {
		if nullable && g.IntN(4) == 0 {
			return nil, nil
		}
		branch := oneOf(g, branches...)
		payload, reading := branch.draw()
		if overlaps(branch) {
			payload = jsonObject{branch.name: payload}
		}
		return payload, reading
	}}
}
