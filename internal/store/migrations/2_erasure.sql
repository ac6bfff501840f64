ALTER TABLE cdcrelay.head
  -- Rises when published events are erased, which stops any replay that has read them already.
  ADD erasures           bigint NOT NULL DEFAULT 0,
  -- Erased events that the slot may still send, as [{lsn, index, committed}], and the highest of their LSNs.
  ADD erased_in_slot     jsonb,
  ADD erased_in_slot_lsn pg_lsn,
  -- The rows that "erase" has deleted since Postgres's statistics started again, as {run, rows}, while the head's
  -- counters are still from before that.
  ADD erased_rows        jsonb;
