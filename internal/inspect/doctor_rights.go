package inspect

import (
	"context"
	"fmt"
	"strings"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

func (d *doctor) checkLedger(ctx context.Context) (_ string, err error) {
	role, mayUse, err := d.ledger.HasGrants(ctx)
	if err != nil {
		return "", err
	}
	if !mayUse {
		d.note(Failure, fmt.Sprintf("the role %s may not read and write the relay's tables, or call its functions", sqltext.Identifier(role)),
			strings.ReplaceAll(store.GrantSQL(role), "\n", " "))
		return "", nil
	}
	relay, err := preflight.ReadIfAny(ctx, d.ledger, d.cfg)
	if d.slot, d.head = relay.Slot, relay.Head; d.head == nil {
		return "nothing stands in the way of a new one", err
	}
	return "the role may read and write the relay's tables", nil
}

// checkSchemaUsage comes before the table's look-up, which would fail without saying what to grant.
func (d *doctor) checkSchemaUsage(ctx context.Context) error {
	var grant string
	err := d.db.QueryRow(ctx, `
		SELECT coalesce(max(format('GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user)), '') FROM pg_namespace
		WHERE nspname = $1 AND NOT has_schema_privilege(oid, 'USAGE')`, d.cfg.Table.Schema).Scan(&grant)
	if grant != "" {
		return problem.New(problem.Setup, "the role may not use the schema %s", d.cfg.Table.Schema).WithFix("%s", grant)
	}
	return err
}

func (d *doctor) checkRights(ctx context.Context) (string, error) {
	if d.head == nil {
		if err := d.checkRightsForInit(ctx); err != nil {
			return "", err
		}
	}
	if d.table == nil {
		return "the role lacks no right that can be checked without the table", nil
	}
	var role string
	var maySelect, mayDelete, filtered bool
	err := d.db.QueryRow(ctx, `
		SELECT quote_ident(current_user), has_table_privilege($1::oid, 'SELECT'), has_table_privilege($1::oid, 'DELETE'), row_security_active($1::oid)`,
		d.table.OID).Scan(&role, &maySelect, &mayDelete, &filtered)
	if err != nil {
		return "", err
	}
	name := d.table.Name
	if !maySelect {
		d.note(Failure, fmt.Sprintf("the role %s may not read %s, which replay, recover and verify need", role, name),
			fmt.Sprintf("GRANT SELECT ON %s TO %s;", name, role))
	}
	if filtered {
		d.note(Failure, fmt.Sprintf("row security can hide rows of %s from the role %s", name, role), fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", role))
	}
	if d.cfg.Retention != nil && !mayDelete {
		d.note(Failure, fmt.Sprintf("--retention is set, and the role %s may not delete from %s", role, name),
			fmt.Sprintf("GRANT DELETE ON %s TO %s;", name, role))
	}
	return "the role has the rights that it needs on " + name.String(), nil
}

// checkRightsForInit only warns, because another role can run `init`.
func (d *doctor) checkRightsForInit(ctx context.Context) error {
	var oid uint32
	if d.table != nil {
		oid = d.table.OID
	}
	var grants []string
	err := d.db.QueryRow(ctx, `
		SELECT array_remove(ARRAY[
			(SELECT format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)
			 WHERE NOT has_database_privilege(current_database(), 'CREATE')),
			(SELECT format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, current_user) FROM pg_namespace
			 WHERE $1::oid = 0 AND nspname = coalesce(nullif($2, ''), (SELECT (parse_ident(name))[1] FROM `+sqltext.UserSchemasSQL+` WHERE place = 1), 'public')
			   AND NOT has_schema_privilege(oid, 'CREATE')),
			(SELECT format('ALTER TABLE %s OWNER TO %I;', oid::regclass, current_user) FROM pg_class
			 WHERE oid = $1 AND NOT pg_has_role(relowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $3))
		], NULL)`, oid, d.cfg.Table.Schema, d.cfg.Publication).Scan(&grants)
	if len(grants) > 0 {
		d.note(Warning, "the role may not make all that init makes: the schema, the publication and any missing table",
			"have the table's owner run what init --print-sql prints; or: "+strings.Join(grants, " "))
	}
	return err
}
