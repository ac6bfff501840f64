-- The mark of a publication that includes the outbox through its schema or a parent gains what ties them together.
UPDATE cdcrelay.head SET publication_mark = concat_ws('/', p.oid, (
  SELECT string_agg(concat(member.objid, ':', tie.xmin), ',' ORDER BY member.objid, tie.objid)
  FROM pg_depend tie JOIN pg_depend member USING (refclassid, refobjid) JOIN pg_depend listing ON (listing.classid, listing.objid) = (member.classid, member.objid)
  WHERE tie.classid = 'pg_class'::regclass AND (tie.objid = table_oid OR tie.objid IN (SELECT relid FROM pg_partition_ancestors(table_oid)))
    AND (listing.refclassid, listing.refobjid) = ('pg_publication'::regclass, p.oid)), p.xmin)
FROM pg_publication p WHERE pubname = publication AND NOT puballtables AND publication_mark = concat_ws('/', p.oid, p.xmin);
