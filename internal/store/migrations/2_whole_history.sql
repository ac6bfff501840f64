-- This file copies the ledger's columns, so its name must sort after those of all the files that add one.

-- Lines that have left the ledger, because their rows have left the outbox. Each row here is a part of the entry with that seq.
-- They are kept apart so that whatever compares the outbox with the ledger reads no more lines than the outbox has rows.
CREATE TABLE cdcrelay.retired (
  LIKE cdcrelay.ledger INCLUDING COMPRESSION,
  part     bigint GENERATED ALWAYS AS IDENTITY,
  by_relay boolean NOT NULL,  -- the rows were deleted by --retention, and not by somebody else
  -- When, and by which transaction, the last copy of the rows was found gone. They are NULL while the archive has one.
  gone_at  timestamptz,
  gone_by  xid8,
  PRIMARY KEY (slot, seq, part)
) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON cdcrelay.retired (slot, gone_at, seq);

-- Every line that the relay still has. The last four columns are NULL for the entries of the ledger.
CREATE VIEW cdcrelay.history AS
SELECT *, NULL::bigint AS part, NULL::boolean AS by_relay, NULL::timestamptz AS gone_at, NULL::xid8 AS gone_by FROM cdcrelay.ledger
UNION ALL SELECT * FROM cdcrelay.retired;

-- The latest commit time of the published events that the history no longer has.
ALTER TABLE cdcrelay.head ADD forgotten_commit timestamptz;
UPDATE cdcrelay.head SET forgotten_commit = pruned_commit;
