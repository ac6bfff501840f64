ALTER TABLE cdcrelay.head
  -- The first part of ce_sequence, from each position at which LSNs may have been used again: [{epoch, from, number}].
  ADD eras jsonb NOT NULL DEFAULT '[]',
  -- When the relay last found the database promoted or restored, and the newest id that the ledger listed then, if a number.
  ADD forked_at timestamptz,
  ADD forked_id bigint;
