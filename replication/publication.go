package replication

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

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

// VersionSQL computes, from pg_publication p, the part of a fingerprint that all the publication's tables share.
const VersionSQL = "concat_ws('/', p.oid, p.xmin)"

// AlwaysPublishedSQL computes Publication.Always from the same tables as FingerprintSQL. A table's row type is as old as it is.
const AlwaysPublishedSQL = "(r.oid IS NULL OR r.xmin = (SELECT xmin FROM pg_type WHERE oid = c.reltype))"

// NotViaRoot is the Defect of a publication that sends a partitioned table's rows under its partitions' names.
const NotViaRoot = "lacks publish_via_partition_root"

// ViaAncestor is the Defect of a publication that sends the rows of an outbox that is itself a partition under the name
// of a table above it, where they cannot be told from those of the other partitions.
const ViaAncestor = "has publish_via_partition_root, and sends the outbox, which is a partition, under the name of its parent"

// NotIncluded is the Defect of a publication that does not have the table.
const NotIncluded = "does not include the table"

// Unfiltered is the Defect of a publication that lacks the relay's row filter.
const Unfiltered = "lacks the row filter of --where"

// Publication is a publication, as it bears on one table.
type Publication struct {
	// Always is set if the table has been in the publication ever since it was made, provided that it is there now.
	Always bool
	Name   string
	// Fingerprint changes whenever the publication is altered or the table leaves it, even if that is undone at once.
	Fingerprint string
	Owner       uint32
	// Defect says how it would lose inserts into the table. It is empty if it would not.
	Defect string
}

// Membership is the part of the Fingerprint that changes when the table leaves the publication, or gets another row filter.
func (p *Publication) Membership() string {
	return p.Fingerprint[:strings.LastIndex(p.Fingerprint, "/")+1]
}

// InspectPublication reads a publication and what it does with each of the tables, by OID. filtered says whether it is
// meant to have a row filter. The result is empty if there is no such publication.
func InspectPublication(ctx context.Context, db Querier, name string, filtered bool, tables ...uint32) (map[uint32]*Publication, error) {
	// to_jsonb reads the columns that Postgres 14 lacks.
	rows, _ := db.Query(ctx, `
		WITH published AS MATERIALIZED (
			SELECT c.oid FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname
			JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename) WHERE pubname = $1)
		SELECT c.oid, `+FingerprintSQL+`, pubowner, `+AlwaysPublishedSQL+`, CASE
			WHEN NOT pubinsert THEN 'does not publish inserts'
			WHEN pubviaroot AND relispartition AND EXISTS (
				SELECT FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid AND relid IN (TABLE published)
			) THEN '`+ViaAncestor+`'
			WHEN relkind = 'p' AND NOT pubviaroot THEN '`+NotViaRoot+`'
			WHEN to_jsonb(r) ->> 'prqual' IS NOT NULL AND NOT $3 THEN 'has a row filter'
			WHEN to_jsonb(r) ->> 'prattrs' IS NOT NULL THEN 'has a column list'
			-- From Postgres 16, listing a publication's tables locks each. One that nothing ties to it needs no such list.
			WHEN r.oid IS NULL AND NOT puballtables AND `+FingerprintSQL+` = `+VersionSQL+` THEN '`+NotIncluded+`'
			WHEN r.oid IS NULL AND NOT puballtables AND c.oid NOT IN (TABLE published) THEN '`+NotIncluded+`'
			WHEN to_jsonb(r) ->> 'prqual' IS NULL AND $3 THEN '`+Unfiltered+`'
			ELSE '' END
		FROM pg_publication p
		JOIN pg_class c ON c.oid = ANY ($2)
		LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
		WHERE p.pubname = $1`, name, tables, filtered)
	byTable, found := map[uint32]*Publication{}, Publication{Name: name}
	var oid uint32
	_, err := pgx.ForEachRow(rows, []any{&oid, &found.Fingerprint, &found.Owner, &found.Always, &found.Defect}, func() error {
		byTable[oid] = new(found)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the publication %s: %w", name, err)
	}
	return byTable, nil
}

// InspectPublicationAlone reads a publication without regard to any table. Its Fingerprint is that of VersionSQL.
// It returns nil if there is no such publication.
func InspectPublicationAlone(ctx context.Context, db Querier, name string) (*Publication, error) {
	p := &Publication{Name: name}
	err := db.QueryRow(ctx, "SELECT "+VersionSQL+", pubowner, CASE WHEN pubinsert THEN '' ELSE 'does not publish inserts' END FROM pg_publication p WHERE pubname = $1", name).
		Scan(&p.Fingerprint, &p.Owner, &p.Defect)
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

// WhereSQL is what follows a table's name in a publication. The filter may be nil.
func WhereSQL(filter *sqltext.Condition) string {
	if filter == nil {
		return ""
	}
	return " WHERE " + filter.String()
}

func tableListSQL(filter *sqltext.Condition, tables []sqltext.TableName) string {
	items := make([]string, len(tables))
	for i, table := range tables {
		items[i] = table.String() + WhereSQL(filter)
	}
	return "TABLE " + strings.Join(items, ", ")
}

// CreatePublicationSQL returns the statement that publishes the tables' inserts, as far as the filter takes them.
func CreatePublicationSQL(name string, filter *sqltext.Condition, tables ...sqltext.TableName) string {
	create := "CREATE PUBLICATION " + sqltext.Identifier(name)
	if len(tables) > 0 {
		create += " FOR " + tableListSQL(filter, tables)
	}
	return create + " WITH " + publicationOptions + ";"
}

// AddTableSQL returns the statement that adds a table to a publication.
func AddTableSQL(name string, filter *sqltext.Condition, table sqltext.TableName) string {
	return fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s%s;", sqltext.Identifier(name), table, WhereSQL(filter))
}

// ResetPublicationSQL makes an existing publication what CreatePublicationSQL would have made.
func ResetPublicationSQL(name string, filter *sqltext.Condition, tables ...sqltext.TableName) string {
	alter := "ALTER PUBLICATION " + sqltext.Identifier(name)
	return fmt.Sprintf("%s SET %s; %s SET %s;", alter, tableListSQL(filter, tables), alter, publicationOptions)
}

// TryAddTable adds a table to a publication, unless the session's role does not own both, the table is locked, or
// Postgres refuses it, as it does one that lacks a column of the filter.
func TryAddTable(ctx context.Context, conn *pgx.Conn, name string, filter *sqltext.Condition, table *Table) (added bool, err error) {
	var owns bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_publication, pg_class c
		WHERE pubname = $1 AND c.oid = $2 AND pg_has_role(pubowner, 'USAGE') AND pg_has_role(relowner, 'USAGE'))`, name, table.OID).Scan(&owns)
	if err != nil || !owns {
		return false, err
	}
	_, err = conn.Exec(ctx, "SET LOCAL lock_timeout = '200ms'; "+AddTableSQL(name, filter, table.Name))
	if answer, refused := errors.AsType[*pgconn.PgError](err); refused && answer.Severity == "ERROR" {
		return false, nil
	}
	return err == nil, err
}
