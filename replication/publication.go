package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// FingerprintSQL computes Publication.Fingerprint from pg_publication p, the outbox's pg_class c, and their pg_publication_rel r, if any.
//
// Without r, the publication may include the outbox through its schema or a parent. Then the mark has the catalog rows
// that tie those to the publication, and the versions of the rows that tie the outbox to those.
const FingerprintSQL = `concat_ws('/', p.oid, CASE WHEN r.oid IS NOT NULL OR puballtables THEN r.oid::text ELSE (
  SELECT string_agg(concat(member.objid, ':', tie.xmin), ',' ORDER BY member.objid, tie.objid)
  FROM pg_depend tie JOIN pg_depend member USING (refclassid, refobjid) JOIN pg_depend listing ON (listing.classid, listing.objid) = (member.classid, member.objid)
  WHERE tie.classid = 'pg_class'::regclass AND (tie.objid = c.oid OR tie.objid IN (SELECT relid FROM pg_partition_ancestors(c.oid)))
    AND (listing.refclassid, listing.refobjid) = ('pg_publication'::regclass, p.oid)) END, p.xmin)`

// NotViaRoot is the Defect of a publication that sends a partitioned table's rows under its partitions' names.
const NotViaRoot = "lacks publish_via_partition_root"

// ViaAncestor is the Defect of a publication that sends the rows of an outbox that is itself a partition under the name
// of a table above it, where they cannot be told from those of the other partitions.
const ViaAncestor = "has publish_via_partition_root, and sends the outbox, which is a partition, under the name of its parent"

// Publication is a publication, as it bears on one table.
type Publication struct {
	Name string
	// Fingerprint changes whenever the publication is altered or the table leaves it, even if that is undone at once.
	Fingerprint string
	Owner       uint32
	// Defect says how it would lose inserts into the table. It is empty if it would not.
	Defect string
}

// InspectPublication reads a publication and what it does with the table. It returns nil if there is no such publication.
func InspectPublication(ctx context.Context, db Querier, name string, table *Table) (*Publication, error) {
	p := &Publication{Name: name}
	// to_jsonb reads the columns that Postgres 14 lacks.
	err := db.QueryRow(ctx, `
		SELECT `+FingerprintSQL+`, pubowner, CASE
			WHEN NOT pubinsert THEN 'does not publish inserts'
			WHEN pubviaroot AND relispartition AND EXISTS (
				SELECT FROM pg_partition_ancestors(c.oid) JOIN pg_class a ON a.oid = relid JOIN pg_namespace n ON n.oid = a.relnamespace
				JOIN pg_publication_tables t ON (t.pubname, schemaname, tablename) = ($1, nspname, a.relname) WHERE a.oid <> c.oid
			) THEN '`+ViaAncestor+`'
			WHEN relkind = 'p' AND NOT pubviaroot THEN '`+NotViaRoot+`'
			WHEN to_jsonb(r) ->> 'prqual' IS NOT NULL THEN 'has a row filter'
			WHEN to_jsonb(r) ->> 'prattrs' IS NOT NULL THEN 'has a column list'
			WHEN r.oid IS NULL AND NOT puballtables AND NOT EXISTS (
				SELECT FROM pg_publication_tables t WHERE (t.pubname, schemaname, tablename) = ($1, $3, $4)
			) THEN 'does not include the table'
			ELSE '' END
		FROM pg_publication p
		JOIN pg_class c ON c.oid = $2
		LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
		WHERE p.pubname = $1`, name, table.OID, table.Name.Schema, table.Name.Name).Scan(&p.Fingerprint, &p.Owner, &p.Defect)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the publication %s: %w", name, err)
	}
	return p, nil
}

// publicationOptions publish only inserts. If deletes were published too, Postgres would refuse them on an outbox without a
// primary key.
const publicationOptions = "(publish = 'insert', publish_via_partition_root = true)"

// CreatePublicationSQL returns the statement that publishes the table's inserts.
func CreatePublicationSQL(name string, table sqltext.TableName) string {
	return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH %s;", sqltext.Identifier(name), table, publicationOptions)
}

// ResetPublicationSQL makes an existing publication what CreatePublicationSQL would have made.
func ResetPublicationSQL(name string, table sqltext.TableName) string {
	alter := "ALTER PUBLICATION " + sqltext.Identifier(name)
	return fmt.Sprintf("%s SET TABLE %s; %s SET %s;", alter, table, alter, publicationOptions)
}
