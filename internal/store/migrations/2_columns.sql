
-- What the relay has seen of the outbox's columns, by attnum. It finds renamed columns in rows that waited.
ALTER TABLE cdcrelay.head ADD column_history jsonb;

-- The table that a parked row was inserted into, and its columns' type modifiers where they are known.
ALTER TABLE cdcrelay.dead_letters ADD table_oid oid, ADD column_modifiers integer[];
UPDATE cdcrelay.dead_letters d SET table_oid = h.table_oid FROM cdcrelay.head h WHERE h.slot = d.slot;

-- Start each history from the columns as they are now, unless the head is of a replaced table or another cluster.
UPDATE cdcrelay.head h SET column_history = jsonb_build_object(
  'table', h.table_oid::bigint, 'system_id', system_identifier::text, 'upgraded', true, 'columns', (
    SELECT jsonb_agg(CASE
      WHEN attisdropped THEN jsonb_build_object('dropped_by', seen)
      WHEN attgenerated <> '' THEN jsonb_build_object('names', ARRAY[attname], 'was_generated', true)
      ELSE jsonb_build_object('names', ARRAY[attname], 'present_by', seen, 'had_default', atthasdef OR atthasmissing)
    END ORDER BY attnum)
    FROM pg_attribute, jsonb_build_object('epoch', h.epoch, 'lsn', pg_current_wal_insert_lsn()) seen
    WHERE attrelid = h.table_oid AND attnum > 0))
FROM pg_control_system()
WHERE h.system_id IN ('', system_identifier::text) AND EXISTS (SELECT FROM pg_class WHERE oid = h.table_oid);
