package inspect

import (
	"context"
	"fmt"
	"strings"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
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
	if d.Outbox = *relay; d.Head == nil {
		return "nothing stands in the way of a new one", err
	}
	return "the role may read and write the relay's tables", nil
}

func (d *doctor) checkRights(ctx context.Context) (string, error) {
	if d.Head == nil {
		if err := d.checkRightsForInit(ctx); err != nil {
			return "", err
		}
	}
	if len(d.found) == 0 {
		return "the role lacks no right that can be checked without the table", nil
	}
	var lacking []*problem.Error
	for _, table := range d.found {
		rights, err := table.Rights(ctx, d.db)
		if err != nil {
			return "", err
		}
		role, name := rights.Role, table.Name
		if !rights.Select {
			lacking = append(lacking, problem.New(problem.Setup, "the role %s may not read %s, which replay, recover and verify need", role, name).
				WithFix("GRANT SELECT ON %s TO %s;", name, role))
		}
		if rights.RowSecurity {
			lacking = append(lacking, problem.New(problem.Setup, "row security can hide rows of %s from the role %s", name, role).WithFix("ALTER ROLE %s BYPASSRLS;", role))
		}
		if d.cfg.Retention != nil && !rights.Delete {
			lacking = append(lacking, problem.New(problem.Setup, "--retention is set, and the role %s may not delete from %s", role, name).
				WithFix("GRANT DELETE ON %s TO %s;", name, role))
		}
	}
	d.noteEach(Failure, lacking)
	if len(d.found) > 1 {
		return "the role has the rights that it needs on each table", nil
	}
	return "the role has the rights that it needs on " + d.found[0].Name.String(), nil
}

// checkRightsForInit warns if the role may not run `init`. That is no failure, because another role can run it.
func (d *doctor) checkRightsForInit(ctx context.Context) error {
	var oid uint32
	if len(d.found) > 0 {
		oid = d.found[0].OID
	}
	name, _ := d.cfg.Tables.Single()
	grants, err := replication.MissingInitGrants(ctx, d.db, oid, name.Schema, d.cfg.Publication)
	if len(grants) > 0 {
		d.note(Warning, "the role may not make all that init makes: the schema, the publication and any missing table",
			"have the table's owner run what init --print-sql prints; or: "+strings.Join(grants, " "))
	}
	return err
}
