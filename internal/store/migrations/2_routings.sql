-- Everything that a relay has routed rows by. An entry was routed by the row with the highest id whose after_seq is below its seq.
CREATE TABLE cdcrelay.routings (
  slot           text NOT NULL,
  id             bigint GENERATED ALWAYS AS IDENTITY,
  after_seq      bigint NOT NULL,
  recorded_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
  settings       jsonb NOT NULL,
  column_history jsonb NOT NULL,
  column_defs    jsonb NOT NULL,
  PRIMARY KEY (slot, id)
);

-- Format 1 kept only the latest settings.
INSERT INTO cdcrelay.routings (slot, after_seq, settings, column_history, column_defs)
SELECT slot, 0, routing, coalesce(column_history, '{}'), '[]' FROM cdcrelay.head;
