-- For each event, a checksum of the partition and the timestamp that its row set, or 0 if it set neither.
-- The array is empty if that would be 0 for all, and NULL in the entries of format 1.
ALTER TABLE cdcrelay.ledger ADD placements integer[];
