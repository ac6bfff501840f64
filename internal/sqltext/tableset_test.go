package sqltext

import (
	"reflect"
	"testing"
)

func TestTableSetMatches(t *testing.T) {
	for _, c := range []struct {
		set, schema, name string
		want              bool
	}{
		{"tenant_*.outbox", "tenant_7", "outbox", true},
		{"tenant_*.outbox", "tenant_", "outbox", true},
		{"tenant_*.outbox", "tenantx7", "outbox", false},
		{" Tenant_* . OUTBOX ,\r\n", "tenant_7", "outbox", true},
		{`"Tenant "*."Outbox"`, "Tenant 7", "Outbox", true},
		{`a."*",b`, "a", "outbox", false},
		{`a."*",b`, "public", "b", true},
		{"*.*", "cdcrelay", "ledger", false},
		{"*.*", "pg_temp_3", "outbox", false},
		{"a*a", "public", "a", false},
		{"a*b*c", "public", "axbxbc", true},
	} {
		set, err := ParseTableSet(c.set)
		if got := set.Matches(TableName{Schema: c.schema, Name: c.name}); err != nil || got != c.want {
			t.Errorf("%q matches %s.%s: %t, %v", c.set, c.schema, c.name, got, err)
		}
	}
	for _, bad := range []string{"", ",", "a,,b", "a.b.c", "a b", `"a`, "tenant_%.outbox", "a;b"} {
		if set, err := ParseTableSet(bad); err == nil {
			t.Errorf("%q is read as %s", bad, set)
		}
	}
}

func FuzzTableSetPrintsAsItIsRead(f *testing.F) {
	for _, seed := range []string{"outbox", "tenant_*.outbox", `a."B*", *1"x y"*.c`, "**", `"a""b"*`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := ParseTableSet(text)
		if err != nil {
			return
		}
		if again, err := ParseTableSet(set.String()); err != nil || !reflect.DeepEqual(again, set) {
			t.Fatalf("%q prints as %s, which is read as %s, %v", text, set, again, err)
		}
	})
}
