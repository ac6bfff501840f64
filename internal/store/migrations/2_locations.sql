-- Where Kafka has put each event, and what finds the events of a key. All are NULL in the entries of format 1.
ALTER TABLE cdcrelay.ledger
  -- One element for each of topics. A name is listed twice if the topic was made anew in between.
  ADD topic_ids      uuid[],    -- the nil UUID where the id is not known
  ADD topic_clusters text[],
  -- One element for each event.
  ADD partitions     integer[], -- -1 where it is not known
  ADD offsets        bigint[],  -- likewise
  ADD key_hashes     bigint[];  -- the first 64 bits of the SHA-256 of the key column's text, or 0

BEGIN
  ALTER TABLE cdcrelay.ledger
    ALTER topic_ids SET COMPRESSION lz4, ALTER topic_clusters SET COMPRESSION lz4,
    ALTER partitions SET COMPRESSION lz4, ALTER offsets SET COMPRESSION lz4, ALTER key_hashes SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END;

ALTER TABLE cdcrelay.dead_letters ADD key_hash bigint;
