CREATE SCHEMA IF NOT EXISTS cdcrelay;

CREATE TABLE cdcrelay.format (version integer PRIMARY KEY);
INSERT INTO cdcrelay.format VALUES (1);

-- One row for each relay, which its slot names.
CREATE TABLE cdcrelay.head (
  slot                text PRIMARY KEY,
  relay_id            uuid NOT NULL DEFAULT gen_random_uuid(),
  state               text NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'adopting', 'ready', 'gap', 'recovering', 'released')),
  slot_adopted        boolean NOT NULL DEFAULT false,  -- it was another reader's, so teardown leaves it
  gap                 text NOT NULL DEFAULT '',   -- why the state is gap
  generation          bigint NOT NULL DEFAULT 0,  -- only the latest holder of the lock may write
  handovers           bigint NOT NULL DEFAULT 0,  -- raised to ask the active instance to let go
  requests            bigint NOT NULL DEFAULT 0,  -- raised when a dead letter's request is set

  system_id           text NOT NULL DEFAULT '',
  timeline            integer NOT NULL DEFAULT 0,
  cluster_id          text NOT NULL DEFAULT '',   -- Kafka's

  table_schema        text NOT NULL,
  table_name          text NOT NULL,
  table_oid           oid NOT NULL,
  table_marks         text[] NOT NULL,            -- they change when it or a partition is attached or rewritten
  publication         text NOT NULL,
  publication_adopted boolean NOT NULL,           -- somebody else made it, so it is never altered or dropped
  publication_mark    text NOT NULL,
  publication_owner   oid NOT NULL,
  routing             jsonb NOT NULL,
  exactly_once        boolean NOT NULL DEFAULT false,
  unordered_backfill  boolean NOT NULL DEFAULT false,  -- init was given --unordered, for the first run to act on
  deletes_seen        boolean NOT NULL DEFAULT false,

  -- The latest position and commit time of the published events that cleanup has taken off the ledger.
  pruned_epoch        integer NOT NULL DEFAULT 0,
  pruned_lsn          pg_lsn NOT NULL DEFAULT '0/0',
  pruned_commit       timestamptz,

  -- Every position below (next_lsn, next_index) is settled, except those listed.
  epoch               integer NOT NULL DEFAULT 0,
  next_lsn            pg_lsn NOT NULL DEFAULT '0/0',
  next_index          bigint NOT NULL DEFAULT 0,
  unsettled_lsns      bigint[] NOT NULL DEFAULT '{}',
  unsettled_indexes   bigint[] NOT NULL DEFAULT '{}',
  confirmable         pg_lsn NOT NULL DEFAULT '0/0',  -- the slot never passes this
  progressed_at       timestamptz,

  -- What the active relay's events wait for, if they do, and since when nothing has moved.
  delay_for           text NOT NULL DEFAULT '',
  delay_detail        text NOT NULL DEFAULT '',
  delay_oldest        timestamptz,  -- the commit time of the oldest unsettled event
  delay_since         timestamptz NOT NULL DEFAULT now()
);

-- Each entry lists events that came to one final outcome. An id is listed once, here or as a dead letter.
-- Skipped rows have no position, so their entries hold ids alone.
CREATE TABLE cdcrelay.ledger (
  slot          text NOT NULL,
  seq           bigint GENERATED ALWAYS AS IDENTITY,
  outcome       text NOT NULL CHECK (outcome IN ('published', 'discarded', 'skipped')),
  recorded_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
  recorded_by   xid8 NOT NULL DEFAULT pg_current_xact_id(),  -- younger than every transaction that it lists
  epoch         integer,
  min_lsn       pg_lsn,
  max_lsn       pg_lsn,
  min_commit    timestamptz,
  max_commit    timestamptz,
  topics        text[],
  -- One element for each event. LSNs are numbers, which cost far less to send than pg_lsn's text.
  ids           text[] NOT NULL,
  lsns          bigint[],
  indexes       bigint[],
  commit_times  timestamptz[],
  topic_numbers integer[],  -- subscripts of topics
  checksums     integer[],
  PRIMARY KEY (slot, seq)
);

-- pglz, the default, would cost the database more CPU than decoding the events does.
BEGIN
  ALTER TABLE cdcrelay.ledger
    ALTER ids SET COMPRESSION lz4, ALTER lsns SET COMPRESSION lz4, ALTER indexes SET COMPRESSION lz4,
    ALTER commit_times SET COMPRESSION lz4, ALTER topic_numbers SET COMPRESSION lz4, ALTER checksums SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END;

CREATE TABLE cdcrelay.dead_letters (
  slot         text NOT NULL,
  epoch        integer NOT NULL,
  lsn          pg_lsn NOT NULL,
  index        bigint NOT NULL,
  event_id     text,
  committed_at timestamptz NOT NULL,
  parked_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
  tried_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
  cause        text NOT NULL,
  detail       text NOT NULL,
  request      text CHECK (request IN ('retry', 'discard')),
  topic        text NOT NULL,
  key          bytea,
  size         bigint NOT NULL,
  -- The whole row, in Postgres's text format.
  column_names text[] NOT NULL,
  column_types oid[] NOT NULL,
  row_values   bytea[] NOT NULL,
  PRIMARY KEY (slot, epoch, lsn, index)
);

-- What became of an event, for one relay or each. It runs with its owner's rights, so that a service needs
-- none on the ledger or the outbox, and with the stream's output settings, so that an id prints as it is listed.
-- STABLE gives all its queries one snapshot: an event that moves between tables is never missed.
CREATE FUNCTION cdcrelay.trace(event_id text, relay_slot text DEFAULT NULL)
RETURNS TABLE (slot text, id text, status text, lsn pg_lsn, committed_at timestamptz, recorded_at timestamptz, topic text, detail text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
SET DateStyle = 'ISO,MDY' SET TimeZone = 'UTC' SET IntervalStyle = postgres
SET bytea_output = hex SET extra_float_digits = 3 SET lc_monetary = 'C'
AS $trace$
DECLARE
  head cdcrelay.head;
  outbox regclass;
  id_column record;
  row_id text;
  entry bigint;
BEGIN
  FOR head IN SELECT * FROM cdcrelay.head h WHERE relay_slot IS NULL OR h.slot = relay_slot ORDER BY h.slot LOOP
    slot := head.slot;
    id := trace.event_id;
    row_id := NULL;
    outbox := to_regclass(format('%I.%I', head.table_schema, head.table_name));
    -- Reading a table can run its owner's code, so a role that writes the head must not get one of its own read.
    SELECT attname AS name, format_type(atttypid, -1) AS type, typcategory = 'S' AS is_text INTO id_column
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    WHERE attrelid = outbox AND relkind IN ('r', 'p') AND attname = head.routing ->> 'id_column'
      AND (pg_has_role(relowner, current_user, 'MEMBER') OR NOT has_table_privilege(relowner, 'cdcrelay.head', 'UPDATE'));
    IF FOUND THEN
      BEGIN
        EXECUTE format('SELECT concat($1::%1$s), (SELECT concat(o.%2$I) FROM %3$s o WHERE o.%2$I = $1::%1$s LIMIT 1)',
          id_column.type, id_column.name, outbox)
        INTO id, row_id USING CASE WHEN id_column.is_text THEN id ELSE btrim(id, E' \t\r\n') END;
        id := coalesce(row_id, id);
      EXCEPTION WHEN data_exception OR check_violation THEN NULL;  -- No row can have such an id.
      END;
    END IF;

    SELECT 'parked', d.lsn, d.committed_at, d.parked_at, d.topic, d.cause || ': ' || d.detail
    INTO status, lsn, committed_at, recorded_at, topic, detail
    FROM cdcrelay.dead_letters d WHERE d.slot = head.slot AND d.event_id = trace.id ORDER BY d.epoch DESC, d.lsn DESC LIMIT 1;
    IF NOT FOUND THEN
      -- Newest first, stopping at the first that lists it.
      SELECT seq INTO entry FROM (SELECT seq, ids FROM cdcrelay.ledger l WHERE l.slot = head.slot ORDER BY seq DESC OFFSET 0) newest
      WHERE trace.id COLLATE "C" = ANY (ids) LIMIT 1;
      SELECT outcome, '0/0'::pg_lsn + lsns[n], commit_times[n], l.recorded_at, topics[topic_numbers[n]]
      INTO status, lsn, committed_at, recorded_at, topic
      FROM cdcrelay.ledger l, array_position(ids, trace.id) n WHERE l.slot = head.slot AND seq = entry;
    END IF;

    IF status IS NULL AND row_id IS NOT NULL THEN
      status := 'pending';
      IF head.state <> 'ready' OR outbox <> head.table_oid OR NOT EXISTS (
        SELECT FROM pg_replication_slots WHERE slot_name = head.slot AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL
      ) THEN
        detail := 'the slot cannot deliver it; it waits for cdcrelay recover';
      END IF;
    ELSIF status IS NULL THEN
      status := 'unknown';
      detail := CASE WHEN head.pruned_commit IS NULL THEN 'never committed, or its row was deleted before the relay recorded it'
        ELSE format('never committed, or its row was deleted: events committed up to %s have left the ledger with their rows', head.pruned_commit) END;
    END IF;
    RETURN NEXT;
  END LOOP;
END
$trace$;
REVOKE ALL ON FUNCTION cdcrelay.trace FROM PUBLIC;
