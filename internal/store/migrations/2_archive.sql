-- With --archive, the rows of each published ledger entry, as one block (internal/block).
CREATE TABLE cdcrelay.archive (
  slot        text NOT NULL,
  seq         bigint NOT NULL,  -- the entry's
  recorded_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  epoch       integer NOT NULL,
  min_lsn     pg_lsn NOT NULL,
  max_lsn     pg_lsn NOT NULL,
  min_commit  timestamptz NOT NULL,
  max_commit  timestamptz NOT NULL,
  events      integer NOT NULL,
  block       bytea NOT NULL,
  PRIMARY KEY (slot, seq)
-- By default, vacuum would wait until a fifth of the table was dead.
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
-- A block is compressed already.
ALTER TABLE cdcrelay.archive ALTER block SET STORAGE EXTERNAL;

-- The last --archive that the relay was given. Blocks still expire at this age once the setting is switched off.
ALTER TABLE cdcrelay.head ADD archive_age interval, ADD archive_on boolean NOT NULL DEFAULT false;
