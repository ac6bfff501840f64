-- This is a Go template, whose data is the backlog's shape.
CREATE EXTENSION pg_stat_statements;

{{if .Tables}}
DO $$ BEGIN
  FOR tenant IN 0 .. {{.Tables}} - 1 LOOP
    EXECUTE format('CREATE SCHEMA tenant_%1$s; CREATE TABLE tenant_%1$s.outbox (LIKE outbox INCLUDING ALL)', tenant);
  END LOOP;
  EXECUTE (SELECT format('CREATE PUBLICATION bench FOR TABLE %s WITH (publish = ''insert'')', string_agg('tenant_' || n || '.outbox', ', '))
           FROM generate_series(0, {{.Tables}} - 1) n);
END $$;
{{else}}
CREATE PUBLICATION bench FOR TABLE outbox WITH (publish = 'insert');
{{end}}

CREATE TABLE other_work (n integer, note text);

-- A payload has exactly the shape's size as Postgres prints it. jsonb puts the shortest name first, which is where the
-- tally looks for n.
{{if eq .PayloadBytes 500}}
-- An order. About half is hashes, so that it compresses no better than real events do.
CREATE FUNCTION payload(n integer) RETURNS jsonb LANGUAGE sql AS $$
  SELECT (rpad(format(
    '{"n": %s, "order": "%s", "customer": "%s", "status": "placed", "currency": "EUR", "total": %s, '
    '"items": [{"sku": "%s", "qty": %s}], "address": "%s Harbour Street, 3011 Rotterdam, The Netherlands", '
    '"note": "Please leave the parcel with the neighbours if nobody answers the door.", "signature": "',
    n, md5('o' || n), md5('c' || n % 1000), n % 9973, n % 7919, n % 5 + 1, n % 211),
    498, encode(sha512(int4send(n)) || sha512(int4send(~n)), 'hex')) || '"}')::jsonb
$$;
{{else}}
CREATE TABLE filler AS SELECT string_agg(md5(n::text), '') AS hashes FROM generate_series(0, {{.PayloadBytes}} / 32) n;
CREATE FUNCTION payload(n integer) RETURNS jsonb LANGUAGE sql AS $$
  SELECT (rpad(format('{"n": %s, "signature": "', n), {{.PayloadBytes}} - 2, hashes) || '"}')::jsonb FROM filler
$$;
{{end}}

CREATE FUNCTION headers(n integer) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('traceparent', '00-' || md5('t' || n) || '-' || left(md5('s' || n), 16) || '-01',
    'tenant', 'tenant-' || n % 50, 'correlation-id', md5('r' || n), 'schema-version', 3)
$$;

-- Inserts the events numbered from low to below high.
CREATE FUNCTION add_events(low integer, high integer, topics integer) RETURNS void LANGUAGE plpgsql
{{if .Deleting}} SET enable_seqscan = off {{end}} AS $$
DECLARE
  added uuid[];
BEGIN
  {{if .Tables}} EXECUTE format($insert$ INSERT INTO tenant_%s.outbox (aggregatetype, aggregateid, type, payload)
    SELECT current_database() || '_0', 'customer-' || n %% 1000, 'OrderPlaced', payload(n) FROM generate_series($1, $2 - 1) n $insert$,
    low % {{.Tables}}) USING low, high;
  {{else}}
  {{if .Deleting}} WITH inserted AS ( {{end}}
  INSERT INTO outbox (aggregatetype, aggregateid, type, payload {{if .Headers}}, headers {{end}})
  SELECT current_database() || '_' || n % topics, 'customer-' || n % 1000, 'OrderPlaced', payload(n) {{if .Headers}}, headers(n) {{end}}
  FROM generate_series(low, high - 1) n
  {{if .Deleting}} RETURNING id) SELECT array_agg(id) INTO added FROM inserted;
  DELETE FROM outbox WHERE id = ANY (added) {{end}};
  {{end}}
END $$;

CREATE PROCEDURE load_events(events integer, per_transaction integer, topics integer) LANGUAGE plpgsql AS $$
BEGIN
  FOR low IN 0 .. events - 1 BY per_transaction LOOP
    SET LOCAL synchronous_commit = off;
    PERFORM add_events(low, least(low + per_transaction, events), topics);
    COMMIT;
    FOR other IN 1 .. {{.OtherCommits}} LOOP
      SET LOCAL synchronous_commit = off;
      INSERT INTO other_work VALUES (low, repeat('x', 100));
      COMMIT;
    END LOOP;
  END LOOP;
END $$;
