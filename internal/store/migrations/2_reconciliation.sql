-- What tells whether a row still holds the event that was published, even after a change of settings.
ALTER TABLE cdcrelay.ledger
  ADD routing_checksum  integer,    -- of the settings and column types that the entry's events were routed with
  ADD payload_type      oid,
  ADD payload_checksums integer[];  -- one element for each event

-- Published events whose lines have left this entry, or the entries after it, because others deleted their rows.
ALTER TABLE cdcrelay.ledger
  ADD holes            bigint NOT NULL DEFAULT 0,
  ADD holes_min_lsn    pg_lsn,
  ADD holes_max_lsn    pg_lsn,
  ADD holes_min_commit timestamptz,
  ADD holes_max_commit timestamptz;

-- Rows that may or may not have been published. They are neither sent nor deleted until an operator decides.
CREATE TABLE cdcrelay.doubts (
  slot     text NOT NULL,
  event_id text COLLATE "C" NOT NULL,
  reason   text NOT NULL CHECK (reason IN ('changed', 'reattached', 'id_retyped', 'copied')),
  found_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (slot, event_id)
);

ALTER TABLE cdcrelay.head
  ADD storage_seq     bigint NOT NULL DEFAULT 0,    -- the last entry before a rewrite, or before a partition left

  -- "recover" asks the active instance to compare the whole outbox with the ledger.
  ADD reconcile_asked  bigint NOT NULL DEFAULT 0,
  ADD reconcile_done   bigint NOT NULL DEFAULT 0,
  ADD reconcile_doubts text NOT NULL DEFAULT '' CHECK (reconcile_doubts IN ('', 'resend', 'skip')),
  ADD reconcile_result jsonb NOT NULL DEFAULT '{}',

  -- Evidence about deleted rows: Postgres's counters at a time when nothing had been missed, and how
  -- much of those counters the relay can account for.
  ADD counters        jsonb,
  ADD inserts_known   bigint NOT NULL DEFAULT 0,
  ADD deletes_known   bigint NOT NULL DEFAULT 0,
  ADD deletes_matched bigint NOT NULL DEFAULT 0,
  ADD tally_seq       bigint NOT NULL DEFAULT 0,  -- the last entry before deletes_matched started again
  ADD deleted_commits timestamptz[] NOT NULL DEFAULT '{}',  -- of the two latest events whose rows others deleted

  -- What the entries without a routing_checksum are taken to have been routed with.
  ADD earlier_routing      jsonb,
  ADD earlier_payload_type oid;

UPDATE cdcrelay.head SET
  earlier_routing = routing,
  earlier_payload_type = (
    SELECT coalesce(nullif(typbasetype, 0), t.oid) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = table_oid AND attname = routing ->> 'payload_column'),
  deleted_commits = CASE WHEN deletes_seen AND pruned_commit IS NOT NULL THEN ARRAY[pruned_commit, pruned_commit] ELSE '{}' END;

-- Format 1 moved pruned_* past a row that was deleted from among others. How many went is not known, so they become one hole.
WITH oldest AS (
  SELECT h.slot, l.seq, l.epoch, l.min_lsn, l.min_commit, h.pruned_lsn, h.pruned_commit FROM cdcrelay.head h,
  LATERAL (SELECT * FROM cdcrelay.ledger WHERE slot = h.slot AND outcome = 'published' ORDER BY seq LIMIT 1) l
  WHERE h.deletes_seen AND l.epoch = h.pruned_epoch AND l.min_lsn <= h.pruned_lsn
), holed AS (
  UPDATE cdcrelay.ledger l SET holes = 1, holes_min_lsn = o.min_lsn, holes_max_lsn = o.pruned_lsn,
    holes_min_commit = o.min_commit, holes_max_commit = o.pruned_commit
  FROM oldest o WHERE (l.slot, l.seq) = (o.slot, o.seq)
)
UPDATE cdcrelay.head h SET pruned_lsn = o.min_lsn - 1, pruned_commit = o.min_commit - interval '1 microsecond'
FROM oldest o WHERE h.slot = o.slot;
