ALTER TABLE cdcrelay.head
  -- Where the relay last ran, which tells the original database from a copy: {system, database, server, topics}.
  ADD home jsonb,
  -- In a copy or a restore, this takes relay_id's place in the names of the transactional id and the ledger topic.
  ADD transactions_id uuid,
  -- The id that it replaced, until that ledger topic's entries have been carried over.
  ADD inherits_from uuid;

-- Format 1 recorded neither the database nor the server. The database is taken to be this one, and the server stays unknown.
UPDATE cdcrelay.head SET home = jsonb_build_object(
  'system', coalesce(nullif(system_id, ''), (SELECT system_identifier::text FROM pg_control_system())),
  'database', (SELECT oid FROM pg_database WHERE datname = current_database()),
  'topics', jsonb_build_array(routing -> 'topic', routing -> 'topic_regex', routing -> 'topic_replacement'));
