package store

import (
	"context"

	"cdcrelay/replication"
)

// sharersSQL is the FROM and WHERE of the pairs of a table "own" of the relay $1 and a table "other", of any relay, that have
// rows in common. Each table is also paired with itself.
const sharersSQL = `FROM (SELECT *, unnest(` + kinSQL + `) AS kin FROM cdcrelay.tables WHERE slot = $1 AND until_lsn IS NULL OFFSET 0) own
	JOIN (SELECT *, unnest(` + kinSQL + `) AS kin FROM cdcrelay.tables WHERE until_lsn IS NULL OFFSET 0) other USING (kin)
	WHERE ((own.table_schema, own.table_name) = (other.table_schema, other.table_name) OR own.table_oid = other.table_oid
		OR own.table_oid IN (SELECT pg_partition_ancestors(other.table_oid)) OR other.table_oid IN (SELECT pg_partition_ancestors(own.table_oid)))`

// kinSQL gives two texts, of which one is the same for any two tables that have rows in common. A hash join can find those.
const kinSQL = `ARRAY[format('%I.%I', table_schema, table_name), coalesce(pg_partition_root(table_oid)::oid, table_oid)::text]`

// hasCompanySQL spares the only relay of a database the search for sharers.
const hasCompanySQL = "EXISTS (SELECT FROM cdcrelay.head WHERE slot <> $1)"

// RelayBehind names another relay of the same table that may not have published the entry's rows yet, or is "".
// Its position proves that it has only while it can have missed nothing.
func (p *Pruner) RelayBehind(ctx context.Context, entry EntryInfo) (slot string, err error) {
	err = p.conn.QueryRow(ctx, `
		SELECT coalesce(min(h.slot), '') FROM (SELECT DISTINCT other.slot, other.number `+sharersSQL+` AND other.slot <> $1 AND `+hasCompanySQL+`) shared
		JOIN cdcrelay.tables t USING (slot, number) JOIN cdcrelay.head h USING (slot) WHERE (
		h.state = 'ready' AND h.system_id IN ((SELECT system_id FROM cdcrelay.head WHERE slot = $1), '') AND `+reconciledSQL+`
		AND CASE WHEN h.selectors = '[]' THEN h.publication_mark ELSE t.membership || substring(h.publication_mark FROM '[^/]*$') END = (
			SELECT `+replication.FingerprintSQL+` FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid
			LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = h.publication)
		-- An LSN beyond the end of the WAL is from before a restore.
		AND (SELECT max_lsn < h.confirmable OR max_lsn > pg_current_wal_insert_lsn() FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2)
	) IS NOT TRUE`, p.slot, entry.Seq).Scan(&slot)
	return slot, err
}
