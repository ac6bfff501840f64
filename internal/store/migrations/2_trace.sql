-- What became of an event and where Kafka has it, for one relay or each. It runs with its owner's rights, so that a service
-- needs none on the ledger or the outbox, and with the stream's output settings, so that an id prints as it is listed.
-- STABLE gives all its queries one snapshot: an event that moves between tables is never missed.
CREATE FUNCTION cdcrelay.locate(event_id text, relay_slot text DEFAULT NULL)
RETURNS TABLE (slot text, id text, status text, lsn pg_lsn, committed_at timestamptz, recorded_at timestamptz, topic text, detail text,
  partition integer, "offset" bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
SET DateStyle = 'ISO,MDY' SET TimeZone = 'UTC' SET IntervalStyle = postgres
SET bytea_output = hex SET extra_float_digits = 3 SET lc_monetary = 'C'
AS $locate$
DECLARE
  head cdcrelay.head;
  member record;
  named text;
  ending text;
  listed text[];
  answered boolean;
  outbox regclass;
  id_column record;
  row_id text;
  entry bigint;
  line_topic_id uuid;
  no_topic_id CONSTANT uuid := '00000000-0000-0000-0000-000000000000';
BEGIN
  FOR head IN SELECT * FROM cdcrelay.head h WHERE relay_slot IS NULL OR h.slot = relay_slot ORDER BY h.slot LOOP
    slot := head.slot;
    answered := false;
    -- An id without a table's label may be that of any table. One pass finds the tables for which it is listed.
    named := (SELECT t.label FROM cdcrelay.tables t WHERE t.slot = head.slot AND t.label <> '' AND starts_with(locate.event_id, t.label || ':') LIMIT 1);
    listed := NULL;
    IF named IS NULL AND head.selectors <> '[]' THEN
      ending := ':' || lower(btrim(locate.event_id, E' \t\r\n'));
      listed := ARRAY(SELECT DISTINCT line.id FROM (
        SELECT unnest(l.ids) FROM cdcrelay.history l WHERE l.slot = head.slot
        UNION ALL SELECT unnest(s.ids) FROM cdcrelay.spool s WHERE s.slot = head.slot
        UNION ALL SELECT d.event_id FROM cdcrelay.dead_letters d WHERE d.slot = head.slot
      ) line (id) WHERE lower(right(line.id, length(ending))) = ending);
    END IF;

    FOR member IN SELECT DISTINCT ON (t.label) t.label, t.table_schema, t.table_name, t.table_oid, t.until_lsn, t.waiting FROM cdcrelay.tables t
      WHERE t.slot = head.slot AND t.label = coalesce(named, t.label) ORDER BY t.label, t.number DESC
    LOOP
      id := substr(locate.event_id, coalesce(length(named) + 2, 1));
      SELECT NULL, NULL, NULL INTO row_id, partition, "offset";
      outbox := CASE WHEN member.until_lsn IS NULL THEN to_regclass(format('%I.%I', member.table_schema, member.table_name)) END;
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
      id := coalesce(nullif(member.label, '') || ':', '') || id;
      CONTINUE WHEN member.label <> '' AND row_id IS NULL AND id <> ALL (listed) AND listed IS NOT NULL;

      SELECT 'parked', d.lsn, d.committed_at, d.parked_at, d.topic, d.cause || ': ' || d.detail
      INTO status, lsn, committed_at, recorded_at, topic, detail
      FROM cdcrelay.dead_letters d WHERE d.slot = head.slot AND d.event_id = locate.id ORDER BY d.epoch DESC, d.lsn DESC LIMIT 1;
      IF NOT FOUND THEN
        -- Newest first, stopping at the first that lists it. A retired line is that of a row that went, and not of one that has its id now.
        SELECT seq INTO entry FROM (
          SELECT seq, ids FROM cdcrelay.history l WHERE l.slot = head.slot AND (part IS NULL OR row_id IS NULL) ORDER BY seq DESC OFFSET 0
        ) newest
        WHERE locate.id COLLATE "C" = ANY (ids) LIMIT 1;
        SELECT outcome, '0/0'::pg_lsn + lsns[n], commit_times[n], l.recorded_at, topics[topic_numbers[n]], nullif(partitions[n], -1), nullif(offsets[n], -1),
          topic_ids[topic_numbers[n]]
        INTO status, lsn, committed_at, recorded_at, topic, partition, "offset", line_topic_id
        FROM cdcrelay.history l, array_position(ids, locate.id) n WHERE l.slot = head.slot AND seq = entry AND n IS NOT NULL;
        IF status <> 'discarded' AND (
          EXISTS (SELECT FROM cdcrelay.losses x WHERE x.slot = head.slot AND x.topic = locate.topic AND x.seq >= entry)
          OR EXISTS (SELECT FROM cdcrelay.topic_ends x WHERE x.slot = head.slot AND x.topic = locate.topic AND x.seq >= entry
            AND (CASE WHEN x.topic_id = no_topic_id THEN x.cluster_id = '' ELSE x.topic_id <> nullif(line_topic_id, no_topic_id) END))
        ) THEN
          detail := 'its topic has lost events since, so Kafka may no longer have it, and another record may be at its offset; see cdcrelay verify --kafka';
        END IF;
      END IF;

      -- A block stays in the spool until all its events are settled, so the ledger and the dead letters are asked first.
      IF status IS NULL AND head.spool_events > 0 THEN
        SELECT 'spooled', '0/0'::pg_lsn + lsns[n], commit_times[n], spooled_at INTO status, lsn, committed_at, recorded_at
        FROM (SELECT * FROM cdcrelay.spool s WHERE s.slot = head.slot AND locate.id COLLATE "C" = ANY (ids) LIMIT 1) block, array_position(ids, locate.id) n;
      END IF;

      IF status IS NULL AND row_id IS NOT NULL THEN
        status := 'pending';
        IF head.state <> 'ready' OR outbox <> member.table_oid OR NOT EXISTS (
          SELECT FROM pg_replication_slots WHERE slot_name = head.slot AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL
        ) THEN
          detail := 'the slot cannot deliver it; it waits for cdcrelay recover';
        END IF;
        IF member.waiting <> '' THEN
          detail := member.waiting;
        ELSIF head.row_filter <> '' THEN
          detail := coalesce(detail, 'it is an event only if it matches --where: ' || head.row_filter);
        END IF;
      END IF;
      IF status IS NOT NULL THEN
        answered := true;
        RETURN NEXT;
      END IF;
    END LOOP;

    IF NOT answered THEN
      id := CASE WHEN head.selectors = '[]' OR named IS NOT NULL THEN id ELSE locate.event_id END;
      SELECT NULL, NULL, NULL, NULL, NULL, NULL INTO lsn, committed_at, recorded_at, topic, partition, "offset";
      status := 'unknown';
      -- The relay is behind if it is stopped, waits for something, or has much WAL to read. A standby cannot tell.
      detail := CASE WHEN EXISTS (
          SELECT FROM pg_replication_slots WHERE slot_name = head.slot AND wal_status <> 'lost' AND CASE WHEN NOT pg_is_in_recovery()
            THEN NOT active OR head.delay_for <> '' OR pg_current_wal_lsn() - head.confirmable > pg_size_bytes('16 MB') END)
        THEN 'not recorded so far: the relay is not up to date, and the event may still be in the slot even if its row is gone'
        ELSE 'never committed, or its row was deleted and the relay has not recorded it yet' END;
      IF head.forgotten_commit IS NOT NULL THEN
        detail := format('%s; events committed up to %s have left the ledger with their rows', detail, head.forgotten_commit);
      END IF;
      RETURN NEXT;
    END IF;
  END LOOP;
END
$locate$;
REVOKE ALL ON FUNCTION cdcrelay.locate FROM PUBLIC;

-- trace keeps its columns, because services read them with SELECT * and have views on them. Replacing it in place keeps
-- those views and its grants. The location cannot be an overload either, since a GRANT names trace without its arguments.
CREATE OR REPLACE FUNCTION cdcrelay.trace(event_id text, relay_slot text DEFAULT NULL)
RETURNS TABLE (slot text, id text, status text, lsn pg_lsn, committed_at timestamptz, recorded_at timestamptz, topic text, detail text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $trace$
  SELECT l.slot, l.id, l.status, l.lsn, l.committed_at, l.recorded_at, l.topic,
         coalesce(l.detail, 'partition ' || l.partition || coalesce(', offset ' || l.offset, ''))
  FROM cdcrelay.locate(event_id, relay_slot) l
$trace$;

-- Whoever may call trace may call locate.
EXECUTE (SELECT coalesce(string_agg(format('GRANT EXECUTE ON FUNCTION cdcrelay.locate TO %s;', coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), ' '), '')
  FROM pg_proc, aclexplode(proacl) WHERE oid = 'cdcrelay.trace'::regproc AND grantee <> proowner);
