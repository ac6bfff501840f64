-- Each relay's outbox tables, present and former. A table that leaves and comes back has a row for each stay.
CREATE TABLE cdcrelay.tables (
  slot text NOT NULL,
  number bigint GENERATED ALWAYS AS IDENTITY,
  -- It stands before each of the table's ids, with a colon. It is empty for the table of a relay that began with one.
  label text NOT NULL,
  table_schema text NOT NULL,
  table_name text NOT NULL,
  table_oid oid NOT NULL,
  -- Its inserts between these positions are events, whatever its name was then. The end is NULL until it leaves.
  from_epoch integer NOT NULL DEFAULT 0,
  from_lsn pg_lsn NOT NULL DEFAULT '0/0',
  from_index bigint NOT NULL DEFAULT 0,
  until_epoch integer,
  until_lsn pg_lsn,
  -- What it was like when its rows were last accounted for. There are no marks before that, or once that is done after it left.
  table_marks text[] NOT NULL DEFAULT '{}',      -- they change when it or a partition is attached or rewritten
  detached_tables oid[] NOT NULL DEFAULT '{}',   -- former partitions, whose lines may have left the ledger
  membership text NOT NULL DEFAULT '',           -- it changes when the table leaves the publication
  id_type text NOT NULL DEFAULT '',
  column_history jsonb NOT NULL DEFAULT '{}',
  column_defs jsonb NOT NULL DEFAULT '[]',
  -- Why the relay cannot take the table in, and what to do about it.
  waiting text NOT NULL DEFAULT '',
  waiting_fix text NOT NULL DEFAULT '',
  -- Whether rows were deleted before the stream could show them. It is NULL until the relay has looked.
  lost_rows boolean,
  -- Whether it was written to while the stream could not show that, until its rows have been compared with the ledger.
  unstreamed_rows boolean NOT NULL DEFAULT false,
  -- The table and those of its partitions that may hold such rows, for just as long. One that leaves meanwhile is reported.
  suspects oid[] NOT NULL DEFAULT '{}',
  -- The OID that cdcrelay.head had when table_oid was looked up. A restored dump gives both tables new ones.
  head_oid oid NOT NULL DEFAULT to_regclass('cdcrelay.head'),
  PRIMARY KEY (slot, number)
);
CREATE INDEX ON cdcrelay.tables (slot, table_oid);

INSERT INTO cdcrelay.tables (slot, label, table_schema, table_name, table_oid, table_marks, column_history, lost_rows)
SELECT slot, '', table_schema, table_name, table_oid, table_marks, coalesce(column_history, '{}'), false FROM cdcrelay.head;

ALTER TABLE cdcrelay.head
  DROP table_schema, DROP table_name, DROP table_oid, DROP table_marks, DROP column_history,
  -- For a relay of several tables, each --table that it has had, and from where on: [{tables, from}].
  ADD selectors jsonb NOT NULL DEFAULT '[]',
  ADD row_filter text NOT NULL DEFAULT '';  -- --where

ALTER TABLE cdcrelay.dead_letters ADD table_label text NOT NULL DEFAULT '';

ALTER TABLE cdcrelay.routings ADD label text NOT NULL DEFAULT '', ADD table_schema text, ADD table_name text, ADD several boolean NOT NULL DEFAULT false;
CREATE INDEX ON cdcrelay.routings (slot, label, id);
UPDATE cdcrelay.routings r SET table_schema = t.table_schema, table_name = t.table_name FROM cdcrelay.tables t WHERE t.slot = r.slot;

-- routing_checksum and payload_type for each event. They are empty if those of the entry hold for all its events.
ALTER TABLE cdcrelay.ledger ADD routing_checksums integer[], ADD payload_types oid[];

-- The number of rows in a detached partition that a relay has not listed. It runs with its owner's rights,
-- because the relay's role can read a partition only through the outbox.
CREATE FUNCTION cdcrelay.count_unlisted(relay_slot text, detached oid, id_column text) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET enable_nestloop = off
AS $count$
DECLARE
  prefix text;
  unlisted bigint;
BEGIN
  -- Reading a table can run its owner's code, so a role that writes the head must not get one of its own read.
  SELECT coalesce(nullif(t.label, '') || ':', '') INTO prefix FROM cdcrelay.tables t, unnest(t.table_marks) mark, pg_class c
  WHERE t.slot = relay_slot AND starts_with(mark, detached || '+') AND c.oid = detached AND relkind IN ('r', 'p')
    AND (pg_has_role(relowner, current_user, 'MEMBER') OR NOT has_table_privilege(relowner, 'cdcrelay.head', 'UPDATE'));
  IF NOT FOUND THEN
    RAISE insufficient_privilege USING MESSAGE = 'that table was not a partition of the outbox, or has another owner';
  END IF;
  EXECUTE format('SELECT count(*) FROM %s o WHERE NOT EXISTS (
    SELECT FROM (
      SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1
      UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1
      UNION ALL SELECT event_id COLLATE "default" FROM cdcrelay.doubts WHERE slot = $1
    ) listed (id) WHERE listed.id = $2 || concat(o.%I) COLLATE "C")', detached::regclass, id_column)
  INTO unlisted USING relay_slot, prefix;
  RETURN unlisted;
END
$count$;
REVOKE ALL ON FUNCTION cdcrelay.count_unlisted FROM PUBLIC;
