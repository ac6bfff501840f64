-- How far the relay has written each topic, as of the entry head.topic_ends_seq. With this and the later entries, a relay
-- that starts can tell that a topic was made anew or cut short, without reading the whole ledger.
CREATE TABLE cdcrelay.topic_ends (
  slot        text NOT NULL,
  topic       text NOT NULL,
  cluster_id  text NOT NULL,
  topic_id    uuid NOT NULL,      -- the nil UUID where it is not known
  end_offsets bigint[] NOT NULL,  -- for each partition from 0 on, the offset after its last event, or 0
  seq         bigint NOT NULL,    -- the last entry that lists the topic
  PRIMARY KEY (slot, topic)
);
ALTER TABLE cdcrelay.head
  ADD topic_ends_seq bigint NOT NULL DEFAULT 0,
  ADD topics_mended  bigint NOT NULL DEFAULT 0;  -- raised when "replay --only-missing" has changed topic_ends

-- Topics that the relay has seen lose events. A row stays until "replay --only-missing" has mended its topic.
CREATE TABLE cdcrelay.losses (
  slot       text NOT NULL,
  topic      text NOT NULL,
  finding    text NOT NULL,
  seq        bigint NOT NULL,  -- the last entry that may list a lost event
  noticed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (slot, topic)
);

-- Set for an entry whose offsets need not follow those of the entries before it: it lists events that an earlier process
-- sent, or that were sent again.
ALTER TABLE cdcrelay.ledger ADD out_of_order boolean NOT NULL DEFAULT false;
