-- Events that the relay has read and not published, stored so that the slot can move past them.
-- A block has the unsettled events from (from_lsn, from_index), where the block before it ends, up to (next_lsn, next_index).
CREATE TABLE cdcrelay.spool (
  slot         text NOT NULL,
  epoch        integer NOT NULL,
  from_lsn     pg_lsn NOT NULL,
  from_index   bigint NOT NULL,
  next_lsn     pg_lsn NOT NULL,
  next_index   bigint NOT NULL,
  min_lsn      pg_lsn NOT NULL,
  min_commit   timestamptz NOT NULL,
  spooled_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
  -- One element for each event, so that an event can be found without unpacking the block.
  ids          text[] NOT NULL,
  lsns         bigint[] NOT NULL,
  indexes      bigint[] NOT NULL,
  commit_times timestamptz[] NOT NULL,
  key_hashes   bigint[] NOT NULL,
  block        bytea NOT NULL,
  PRIMARY KEY (slot, epoch, next_lsn, next_index)
);
-- The relay has compressed it already.
ALTER TABLE cdcrelay.spool ALTER block SET STORAGE EXTERNAL;
BEGIN
  ALTER TABLE cdcrelay.spool ALTER ids SET COMPRESSION lz4, ALTER lsns SET COMPRESSION lz4, ALTER indexes SET COMPRESSION lz4,
    ALTER commit_times SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END;

ALTER TABLE cdcrelay.head
  -- Every event below (spool_next_lsn, spool_next_index), or that committed below spool_reached, is settled or spooled.
  -- The slot never passes the higher of spool_reached and confirmable.
  ADD spool_next_lsn   pg_lsn NOT NULL DEFAULT '0/0',
  ADD spool_next_index bigint NOT NULL DEFAULT 0,
  ADD spool_reached    pg_lsn NOT NULL DEFAULT '0/0',
  ADD spool_events     bigint NOT NULL DEFAULT 0,       -- spooled, and not settled yet
  ADD spool_asked      boolean NOT NULL DEFAULT false;  -- "spool" has asked for spooling, until the broker is back
