ALTER TABLE cdcrelay.head
  -- What to do about the gap.
  ADD gap_fix text NOT NULL DEFAULT '',
  -- What a blocked instance last reported. It counts only while that instance holds the advisory lock that it names.
  ADD blocked jsonb;
