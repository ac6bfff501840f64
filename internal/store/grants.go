package store

import (
	"context"
	"fmt"
	"strings"

	"cdcrelay/internal/sqltext"
)

// GrantSQL gives a role what every command but init and teardown needs of the schema.
func GrantSQL(role string) string {
	to := " TO " + sqltext.Identifier(role) + ";"
	statements := []string{"GRANT USAGE ON SCHEMA cdcrelay" + to}
	for _, o := range objects {
		statements = append(statements, fmt.Sprintf("GRANT %s ON %s%s", strings.Join(o.rights, ", "), o, to))
	}
	return strings.Join(statements, "\n")
}

// GrantSQL is the part of a PL/pgSQL block that gives the relay's role its rights on the schema and on the outbox.
// It never revokes. It checks its own work, because a GRANT by a role that may not give it can be a mere warning.
// Of several tables it passes over those of other owners, unless it may grant on none.
func (i Install) GrantSQL(grantee string, mayDelete bool) string {
	return fmt.Sprintf(`%s
DECLARE
  outboxes regclass[];
  outbox regclass;
  refused integer := 0;
BEGIN
%s
FOREACH outbox IN ARRAY outboxes LOOP
BEGIN
%s
EXCEPTION WHEN insufficient_privilege THEN
  refused := refused + 1;
  IF refused = cardinality(outboxes) OR (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = outbox) THEN RAISE; END IF;
  RAISE WARNING 'cdcrelay could not grant its rights on the table %%: %%', outbox, SQLERRM;
END;
END LOOP;
END;`, GrantSQL(grantee), i.findTablesSQL(), grantTableSQL(grantee, mayDelete))
}

// grantTableSQL is PL/pgSQL that gives the relay's role its rights on the table outbox, a regclass.
func grantTableSQL(grantee string, mayDelete bool) string {
	onOutbox, alsoDelete := "SELECT", ""
	role := sqltext.Literal(grantee)
	if mayDelete {
		onOutbox, alsoDelete = "SELECT, DELETE", fmt.Sprintf(" AND has_table_privilege(%s, outbox, 'DELETE')", role)
	}
	return fmt.Sprintf(`DECLARE
  home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = outbox);
  owned regclass;
BEGIN
EXECUTE format('GRANT %[1]s ON %%s TO %%I', outbox, %[2]s);
FOR owned IN SELECT seqrelid FROM pg_sequence JOIN pg_depend ON (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
  WHERE refobjid = outbox LOOP
  EXECUTE format('GRANT SELECT ON SEQUENCE %%s TO %%I', owned, %[2]s);
END LOOP;
IF NOT has_schema_privilege(%[2]s, home, 'USAGE') THEN
  EXECUTE format('GRANT USAGE ON SCHEMA %%s TO %%I', home, %[2]s);
END IF;
IF NOT (has_schema_privilege(%[2]s, home, 'USAGE') AND has_table_privilege(%[2]s, 'cdcrelay.head', 'UPDATE')
    AND has_table_privilege(%[2]s, outbox, 'SELECT')%[3]s) THEN
  RAISE insufficient_privilege USING MESSAGE = 'this role may not grant the rights on the outbox, its schema and the cdcrelay schema';
END IF;
END;`, onOutbox, role, alsoDelete)
}

// HasGrants reports whether the session's role has all that GrantSQL gives, on the objects that exist.
func (s *Store) HasGrants(ctx context.Context) (role string, granted bool, err error) {
	var names, rights []string
	for _, o := range objects {
		for _, right := range o.rights {
			names, rights = append(names, o.name), append(rights, right)
		}
	}
	// By OID, since a look-up by name needs the very right that may be missing.
	err = s.conn.QueryRow(ctx, `
		SELECT current_user, coalesce(bool_and(has_schema_privilege(n.oid, 'USAGE')
			AND coalesce(has_table_privilege(c.oid, wanted), has_function_privilege(p.oid, wanted), true)), true)
		FROM pg_namespace n CROSS JOIN unnest($1::text[], $2::text[]) needs (name, wanted)
		LEFT JOIN pg_class c ON (relnamespace, relname) = (n.oid, name) AND wanted <> 'EXECUTE'
		LEFT JOIN pg_proc p ON (pronamespace, proname) = (n.oid, name) AND wanted = 'EXECUTE'
		WHERE nspname = 'cdcrelay' AND coalesce(c.oid, p.oid) IS NOT NULL`, names, rights).Scan(&role, &granted)
	return role, granted, err
}

// inheritSQL gives the objects that a format adds to an existing schema the owner and the grants of the
// older ones. It is a part of a PL/pgSQL block.
//
// A role gets those rights on a new table that it has on the ledger, so a read-only role stays read-only.
// A new function goes to the roles that write the ledger, and so not to a service that may only call trace.
func inheritSQL(format int) string {
	var sql strings.Builder
	for _, o := range objects {
		if o.since != format {
			continue
		}
		owner := "(SELECT relowner FROM pg_class WHERE oid = 'cdcrelay.ledger'::regclass)"
		right, held := "privilege_type", "'"+strings.Join(o.rights, "', '")+"'"
		if o.kind == functionKind {
			owner = "(SELECT proowner FROM pg_proc WHERE oid = 'cdcrelay.trace'::regproc)"
			right, held = "'EXECUTE'", "'INSERT'"
		}
		fmt.Fprintf(&sql, `EXECUTE format('ALTER %[1]s OWNER TO %%s', %[2]s::regrole);
EXECUTE (SELECT coalesce(string_agg(format('GRANT %%s ON %[1]s TO %%s;', %[3]s, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), ' '), '')
  FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'cdcrelay.ledger'::regclass AND privilege_type IN (%[4]s));
`, o, owner, right, held)
	}
	return sql.String()
}
