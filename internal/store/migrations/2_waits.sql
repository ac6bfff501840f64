ALTER TABLE cdcrelay.head
  -- The name of the reason why events wait, and what to do about it.
  ADD delay_cause text NOT NULL DEFAULT '',
  ADD delay_fix   text NOT NULL DEFAULT '',
  -- A random number from the latest ledger transaction. It tells a writer that lost its connection whether that committed.
  ADD last_write  bigint NOT NULL DEFAULT 0;
