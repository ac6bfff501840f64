SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA cdcrelay;


ALTER SCHEMA cdcrelay OWNER TO shop_owner;

CREATE FUNCTION cdcrelay.trace(event_id text, relay_slot text DEFAULT NULL::text) RETURNS TABLE(slot text, id text, status text, lsn pg_lsn, committed_at timestamp with time zone, recorded_at timestamp with time zone, topic text, detail text)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET row_security TO 'off'
    SET jit TO 'off'
    SET "DateStyle" TO 'ISO,MDY'
    SET "TimeZone" TO 'UTC'
    SET "IntervalStyle" TO 'postgres'
    SET bytea_output TO 'hex'
    SET extra_float_digits TO '3'
    SET lc_monetary TO 'C'
    AS $_$
DECLARE
  head cdcrelay.head;
  outbox regclass;
  id_column record;
  row_id text;
  entry bigint;
BEGIN
  FOR head IN SELECT * FROM cdcrelay.head h WHERE relay_slot IS NULL OR h.slot = relay_slot ORDER BY h.slot LOOP
    slot := head.slot;
    id := trace.event_id;
    row_id := NULL;
    outbox := to_regclass(format('%I.%I', head.table_schema, head.table_name));
    -- Reading a table can run its owner's code, so a role that writes the head must not get one of its own read.
    SELECT attname AS name, format_type(atttypid, -1) AS type, typcategory = 'S' AS is_text INTO id_column
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
    WHERE attrelid = outbox AND relkind IN ('r', 'p') AND attname = head.routing ->> 'id_column'
      AND (pg_has_role(relowner, current_user, 'MEMBER') OR NOT has_table_privilege(relowner, 'cdcrelay.head', 'UPDATE'));
    IF FOUND THEN
      BEGIN
        EXECUTE format('SELECT concat($1::%1$s), (SELECT concat(o.%2$I) FROM %3$s o WHERE o.%2$I = $1::%1$s LIMIT 1)',
          id_column.type, id_column.name, outbox)
        INTO id, row_id USING CASE WHEN id_column.is_text THEN id ELSE btrim(id, E' \t\r\n') END;
        id := coalesce(row_id, id);
      EXCEPTION WHEN data_exception OR check_violation THEN NULL;  -- No row can have such an id.
      END;
    END IF;

    SELECT 'parked', d.lsn, d.committed_at, d.parked_at, d.topic, d.cause || ': ' || d.detail
    INTO status, lsn, committed_at, recorded_at, topic, detail
    FROM cdcrelay.dead_letters d WHERE d.slot = head.slot AND d.event_id = trace.id ORDER BY d.epoch DESC, d.lsn DESC LIMIT 1;
    IF NOT FOUND THEN
      -- Newest first, stopping at the first that lists it.
      SELECT seq INTO entry FROM (SELECT seq, ids FROM cdcrelay.ledger l WHERE l.slot = head.slot ORDER BY seq DESC OFFSET 0) newest
      WHERE trace.id COLLATE "C" = ANY (ids) LIMIT 1;
      SELECT outcome, '0/0'::pg_lsn + lsns[n], commit_times[n], l.recorded_at, topics[topic_numbers[n]]
      INTO status, lsn, committed_at, recorded_at, topic
      FROM cdcrelay.ledger l, array_position(ids, trace.id) n WHERE l.slot = head.slot AND seq = entry;
    END IF;

    IF status IS NULL AND row_id IS NOT NULL THEN
      status := 'pending';
      IF head.state <> 'ready' OR outbox <> head.table_oid OR NOT EXISTS (
        SELECT FROM pg_replication_slots WHERE slot_name = head.slot AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL
      ) THEN
        detail := 'the slot cannot deliver it; it waits for cdcrelay recover';
      END IF;
    ELSIF status IS NULL THEN
      status := 'unknown';
      detail := CASE WHEN head.pruned_commit IS NULL THEN 'never committed, or its row was deleted before the relay recorded it'
        ELSE format('never committed, or its row was deleted: events committed up to %s have left the ledger with their rows', head.pruned_commit) END;
    END IF;
    RETURN NEXT;
  END LOOP;
END
$_$;


ALTER FUNCTION cdcrelay.trace(event_id text, relay_slot text) OWNER TO shop_owner;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE cdcrelay.dead_letters (
    slot text NOT NULL,
    epoch integer NOT NULL,
    lsn pg_lsn NOT NULL,
    index bigint NOT NULL,
    event_id text,
    committed_at timestamp with time zone NOT NULL,
    parked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    tried_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    cause text NOT NULL,
    detail text NOT NULL,
    request text,
    topic text NOT NULL,
    key bytea,
    size bigint NOT NULL,
    column_names text[] NOT NULL,
    column_types oid[] NOT NULL,
    row_values bytea[] NOT NULL,
    CONSTRAINT dead_letters_request_check CHECK ((request = ANY (ARRAY['retry'::text, 'discard'::text])))
);


ALTER TABLE cdcrelay.dead_letters OWNER TO shop_owner;

CREATE TABLE cdcrelay.format (
    version integer NOT NULL
);


ALTER TABLE cdcrelay.format OWNER TO shop_owner;

CREATE TABLE cdcrelay.head (
    slot text NOT NULL,
    relay_id uuid DEFAULT gen_random_uuid() NOT NULL,
    state text DEFAULT 'new'::text NOT NULL,
    slot_adopted boolean DEFAULT false NOT NULL,
    gap text DEFAULT ''::text NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    handovers bigint DEFAULT 0 NOT NULL,
    requests bigint DEFAULT 0 NOT NULL,
    system_id text DEFAULT ''::text NOT NULL,
    timeline integer DEFAULT 0 NOT NULL,
    cluster_id text DEFAULT ''::text NOT NULL,
    table_schema text NOT NULL,
    table_name text NOT NULL,
    table_oid oid NOT NULL,
    table_marks text[] NOT NULL,
    publication text NOT NULL,
    publication_adopted boolean NOT NULL,
    publication_mark text NOT NULL,
    publication_owner oid NOT NULL,
    routing jsonb NOT NULL,
    exactly_once boolean DEFAULT false NOT NULL,
    unordered_backfill boolean DEFAULT false NOT NULL,
    deletes_seen boolean DEFAULT false NOT NULL,
    pruned_epoch integer DEFAULT 0 NOT NULL,
    pruned_lsn pg_lsn DEFAULT '0/0'::pg_lsn NOT NULL,
    pruned_commit timestamp with time zone,
    epoch integer DEFAULT 0 NOT NULL,
    next_lsn pg_lsn DEFAULT '0/0'::pg_lsn NOT NULL,
    next_index bigint DEFAULT 0 NOT NULL,
    unsettled_lsns bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    unsettled_indexes bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    confirmable pg_lsn DEFAULT '0/0'::pg_lsn NOT NULL,
    progressed_at timestamp with time zone,
    delay_for text DEFAULT ''::text NOT NULL,
    delay_detail text DEFAULT ''::text NOT NULL,
    delay_oldest timestamp with time zone,
    delay_since timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT head_state_check CHECK ((state = ANY (ARRAY['new'::text, 'adopting'::text, 'ready'::text, 'gap'::text, 'recovering'::text, 'released'::text])))
);


ALTER TABLE cdcrelay.head OWNER TO shop_owner;

CREATE TABLE cdcrelay.ledger (
    slot text NOT NULL,
    seq bigint NOT NULL,
    outcome text NOT NULL,
    recorded_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    recorded_by xid8 DEFAULT pg_current_xact_id() NOT NULL,
    epoch integer,
    min_lsn pg_lsn,
    max_lsn pg_lsn,
    min_commit timestamp with time zone,
    max_commit timestamp with time zone,
    topics text[],
    ids text[] NOT NULL,
    lsns bigint[],
    indexes bigint[],
    commit_times timestamp with time zone[],
    topic_numbers integer[],
    checksums integer[],
    CONSTRAINT ledger_outcome_check CHECK ((outcome = ANY (ARRAY['published'::text, 'discarded'::text, 'skipped'::text])))
);


ALTER TABLE cdcrelay.ledger OWNER TO shop_owner;

ALTER TABLE cdcrelay.ledger ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cdcrelay.ledger_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE public.outbox (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    seq bigint NOT NULL,
    aggregatetype text NOT NULL,
    aggregateid text NOT NULL,
    type text NOT NULL,
    payload jsonb NOT NULL,
    headers jsonb,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);


ALTER TABLE public.outbox OWNER TO shop_owner;

ALTER TABLE public.outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


INSERT INTO cdcrelay.dead_letters VALUES ('shop', 0, '0/1957310', 0, '3a0a2ae2-2afd-47ef-81b1-761f0b19b5d6', '2027-01-01 07:56:17.660185+00', '2027-01-01 07:56:17.973767+00', '2027-01-01 07:56:17.973767+00', 'too_large', 'the record takes about 3058 bytes before compression, more than topic "shop.invoice" accepts; raise the topic''s max.message.bytes (and segment.bytes, if that is lower), then retry it', NULL, 'shop.invoice', '\x68656c64', 2754, '{id,seq,aggregatetype,aggregateid,type,payload,headers,created_at}', '{2950,20,25,25,25,3802,3802,1184}', '{"\\x33613061326165322d326166642d343765662d383162312d373631663062313962356436","\\x3131","\\x696e766f696365","\\x68656c64","\\x546573746564","\\x22313857444d346a2f4c2b3369666155357263674543307a4a4c336e74344f71576d5968433153726a513343716372576a715a2b445732536e796a535730675a4c617842325778563275796c6374795078506e64436c426b69476e4b63454c547631727431527a3773533636594b2b54646170374e446b6c795033505859766565504e4c45354c365157794439356d6579426f56314b6e6c356e7855536d43434a5730794d496d33464e376b4131306f78484b7678784c5857742f674d32354c4b784b505a2b4c624568554b616456684e427554536f42455450777a7a42745a6c2f35584d3937763859626c687a7772576f592f7266734550325351716c2f6e56772b4d35707255724c4c6b2b4a506d58386e42654c6858375a5462537a5a4168676e31345a644d32696e48616d564176466549336e7558663457496c525242517272342f41354635586f2b5a6d3851784359516f776a6833515461424a36566b517735737575795a4536322b357970544263596a342f7a596e2f6c6246374c50373346546f5144695643413265724e67476e44583642315138464144686a4c715933384a414853445148454f6b4a6f6a575332593136684943526c664458394f6e537776775063624942347a434a505158514b54706d647a735578315a38593050596d6f795164504174426f31623155314d41653451474d4850644738786d486346486f78562f5565312b36474f346b6147344659634e5331477936586c4f306367447833524261426a6158337347734432414c4b7779376233566d78713770372f786731754a7a56327051334f4b6e70537444394a486a57325137354b5a32654e48576d2f33754a7954762f5538575845326a30717033706b5239396e6f5732377335456f6f2b512f79726336614d2b4559494f50326c4b766651766246726a3233574d7a34396b6f506645326d4433746f5843694c77704c6868454d34634c3654384859444131716f5a51396767537448384f797764465a4a683032517651677745374a3058535a373239525468344346716e384c55484655584f3675484d2f4e5532556f39354b756d5a307a394b7349525937536a46655a74572f336c745550314b6f4464642b6f5973646630456e58436a5a4c523354634a2b71336474322b796370796933574d5341423068486e6b504839582f48565a35614f44416d6e656d343639673967362b4163624c736c783271545435487730363271454b63796c457444567463333772347a4574324c4e6e6752643338564943756d38775934444c564c3350466f3868536e4f792f456664626d515255646351786f6b47386f754b6d2f4e7966697a39636a6c782b694637493375527975627674726e69502f662b543357314d726959452b4273672f744d35684d54506439664d73784373344f697572694f69573453794349434746522b75496d4e305259524a64646c7644716776652f414c73774b497165526f514246636956343978392b53393449472b4f62756c47594d356e64652f375a536145696b36672f4578634d444a3679482f6f67666166572b763045502f41514a3169512b59624979546e4339684e374d536442545672376945573249326c786e377a4c4f6764306257322f363245796a453537794954723757694e323258526b7875624a4e77446d6451766b596f534e664e726153522b696658777076373253327667534434627a43794149364d6d59763243596f7267694d42362b69425071512b522f56695a6b52673248475a6771686f39654e7348617a6b5542577767575442714937616876346b5669507738674d68306c6977484a702f743530704d6249554a4776373530796f583750673349516235634f436e417742544f4d6470785a5349564e6a4c6d592f64764a323177524b5158416464427968764f38467452442f694c673842425a6868745a37697031367333725272742b2f6f6545446931536f4f703345436a626238644b4866734f63516e6c30573556336e4975576776636d324f323432617a6d4445526f3269584e4661594a3546594c47775878634666643637426c6c6b6e4b6f6d377653593362682f64764b506f2f363177775a6e377559414c365259797554464a416a3359375466326f724472486153776e464278577176613145587675533849744265656a387346356d6862582b6b725a456c3543366348363754514b52597666374877314d70584644343575755130456e4d6752643479386c716b4d614f4c2f4f523949337a734871435a7139464154712b307555363361574b7248694568787a6e4a797266474b5574623235446c5035644a6d6b546e776e507576727235566d366c6169734c7944306d684f6e426874726f42564a444e6f724738666744542f537347624c5248317863493971696d7870746563524a353077583654416e2b494248736e382f2f34712f6866516b50434b736e2f6434636d442b3057674c5a6935796157317a6b7231765730384b344c703864626b764b6e5937346a386c5866537134507a484f317277714d4c4d6b66666139676254622b58527a6c7668644a62346d7554435a305243785a38644775394c334676583574393358632f6c77582f6644646f64476d6979752b6e306630665250594b345649636e5578393953666f4942506a5832326c73526e4a597178475664464d6b32655974596934763738594c34315a6c4d344647354d48336f49416f675751392b486b704c36414b6d514e376f645533716c56573252537866655953656c444e586a786d786451505674646f2f516e4d4d414345724a7379784c446b336f625a7a4f676d6c68434930766d6e69334d57554f2b7271777174504879707a766564625062507152576e304e316e386f57596f72585738367350376f6d344e5351423553666c756f66766e684443663738684739624d4933386c4c73786e524b392f6d70326c4a316c725a5a2f5870474d55436f66777a3543656e64596c5556374c374d37764d3573315963484a58395863466b4c347257756763532f6c545a5a426d72714b634f79584b5169326145713071696c7176665363304b393070507079535671704d39716d3048626332523265763377484d4c505739782b4132305935483678754665334e6e5a33346e33586758774c4972754e41766737334a77526c714954425377347341306e4e6735745a68336b6972696d5a7441692b4c6a5a6d426437396b586536486f7834324f4466743330484832642f42775a47413650456b75704e514f536361744b317a68647a5a30774f58496e53557152743364386e2b676b385166305342476162314f654163794e5a49493139763967454a6731747353364f326f61334b4f6c57596148587066626e6f63616b79676e316746537261615a384e773165364c6f392f65783565696f436a372f304468516a364a55646b724e77742b52392f61346f66616b6648494a666b7233694677366f2b54374e36454e3065415536665a52794e5563463931775a7959564c746148795538746a50486b4c6d582f624839742f35486b41777876624c42504c64644275652b37436836523867516568327a734b7454567156665a6f6434536d4a4c446c3370744e4b75625165302f585238316c44394f67346779567367414742482b73496f31716f44754a776a626e6a76537971424a49616e6930453d22",NULL,"\\x323032372d30312d30312030373a35363a31372e3635393933372b3030"}');
INSERT INTO cdcrelay.dead_letters VALUES ('shop', 0, '0/1957408', 0, 'd493c109-8990-4a82-b64d-635f01f08306', '2027-01-01 07:56:17.660518+00', '2027-01-01 07:56:17.974119+00', '2027-01-01 07:56:17.974119+00', 'held', 'an earlier event with this topic and key is parked', NULL, 'shop.invoice', '\x68656c64', 85, '{id,seq,aggregatetype,aggregateid,type,payload,headers,created_at}', '{2950,20,25,25,25,3802,3802,1184}', '{"\\x64343933633130392d383939302d346138322d623634642d363335663031663038333036","\\x3132","\\x696e766f696365","\\x68656c64","\\x546573746564","\\x31",NULL,"\\x323032372d30312d30312030373a35363a31372e3636303530352b3030"}');
INSERT INTO cdcrelay.dead_letters VALUES ('shop', 0, '0/1957500', 0, '0695e30f-fb2f-4f82-b6ed-4d099d907772', '2027-01-01 07:56:17.660683+00', '2027-01-01 07:56:17.974142+00', '2027-01-01 07:56:17.974142+00', 'held', 'an earlier event with this topic and key is parked', NULL, 'shop.invoice', '\x68656c64', 85, '{id,seq,aggregatetype,aggregateid,type,payload,headers,created_at}', '{2950,20,25,25,25,3802,3802,1184}', '{"\\x30363935653330662d666232662d346638322d623665642d346430393964393037373732","\\x3133","\\x696e766f696365","\\x68656c64","\\x546573746564","\\x32",NULL,"\\x323032372d30312d30312030373a35363a31372e3636303635322b3030"}');


INSERT INTO cdcrelay.format VALUES (1);


INSERT INTO cdcrelay.head VALUES ('shop', '8e7f1f33-70d7-4645-82ba-e82cc17f1cd2', 'ready', false, '', 2, 0, 1, '7725744956965199112', 1, 'MllBUVRYNlJLS1hCRk1KSA', 'public', 'outbox', 16389, '{16389+,16389@16389}', 'shop', false, '16460/16461/728', 16385, '{"topic": "shop.{aggregatetype}", "ce_source": "", "id_column": "id", "key_column": "aggregateid", "cloudevents": true, "type_column": "type", "headers_column": "headers", "payload_column": "payload"}', true, false, false, 0, '0/0', NULL, 0, '0/1957500', 1, '{}', '{}', '0/1959810', '2027-01-01 07:56:18.649992+00', '', '', NULL, '2027-01-01 07:56:16.371604+00');


INSERT INTO cdcrelay.ledger OVERRIDING SYSTEM VALUE VALUES ('shop', 1, 'skipped', '2027-01-01 07:56:16.412538+00', '728', NULL, NULL, NULL, NULL, NULL, NULL, '{c94ce7dc-d610-4856-a61e-4ed2e092af98}', NULL, NULL, NULL, NULL, NULL);
INSERT INTO cdcrelay.ledger OVERRIDING SYSTEM VALUE VALUES ('shop', 2, 'published', '2027-01-01 07:56:17.457066+00', '735', 0, '0/1954B7F', '0/1954B7F', '2027-01-01 07:56:16.900288+00', '2027-01-01 07:56:16.900288+00', '{shop.order}', '{57a019cc-e7d5-4b6f-82d5-f6a01b99bd13}', '{26561407}', '{0}', '{"2027-01-01 07:56:16.900288+00"}', '{1}', '{-2031144689}');
INSERT INTO cdcrelay.ledger OVERRIDING SYSTEM VALUE VALUES ('shop', 3, 'published', '2027-01-01 07:56:17.979657+00', '747', 0, '0/1956060', '0/1956538', '2027-01-01 07:56:17.657555+00', '2027-01-01 07:56:17.659323+00', '{shop.order}', '{e913d0e9-1c7e-4363-826b-90b1ae3cbc37,7e1b5089-04ca-4aa8-a0a0-a5a074fd17a9,383f43cb-fbd7-4acb-acf4-77bffa56cc31,445889e8-bcb8-43e3-bfa3-0c87bc849112,64e5f40b-ceaa-411d-ac08-a2871c9114f9,b523f009-78bd-4e5e-8d61-30e44f6ad2c0,0fe3d2eb-e131-4f18-93b1-732ab9b4c60a}', '{26566752,26567232,26567232,26567712,26566752,26567712,26567992}', '{0,1,0,1,1,0,0}', '{"2027-01-01 07:56:17.657555+00","2027-01-01 07:56:17.65855+00","2027-01-01 07:56:17.65855+00","2027-01-01 07:56:17.65897+00","2027-01-01 07:56:17.657555+00","2027-01-01 07:56:17.65897+00","2027-01-01 07:56:17.659323+00"}', '{1,1,1,1,1,1,1}', '{-1015084376,694317679,365299409,411775382,-1093741271,549071720,-383814654}');
INSERT INTO cdcrelay.ledger OVERRIDING SYSTEM VALUE VALUES ('shop', 4, 'discarded', '2027-01-01 07:56:18.651564+00', '749', 0, '0/1956638', '0/1956638', '2027-01-01 07:56:17.659659+00', '2027-01-01 07:56:17.659659+00', '{shop.order}', '{0d5c38a2-c5fb-426f-95a4-9a060d6baac0}', '{26568248}', '{0}', '{"2027-01-01 07:56:17.659659+00"}', '{1}', '{0}');


SELECT pg_catalog.setval('cdcrelay.ledger_seq_seq', 4, true);


SELECT pg_catalog.setval('public.outbox_seq_seq', 22, true);


ALTER TABLE ONLY cdcrelay.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (slot, epoch, lsn, index);


ALTER TABLE ONLY cdcrelay.format
    ADD CONSTRAINT format_pkey PRIMARY KEY (version);


ALTER TABLE ONLY cdcrelay.head
    ADD CONSTRAINT head_pkey PRIMARY KEY (slot);


ALTER TABLE ONLY cdcrelay.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (slot, seq);


ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);


CREATE PUBLICATION shop WITH (publish = 'insert', publish_via_partition_root = true);


ALTER PUBLICATION shop OWNER TO shop_owner;

ALTER PUBLICATION shop ADD TABLE ONLY public.outbox;


GRANT USAGE ON SCHEMA cdcrelay TO shop_relay;
GRANT USAGE ON SCHEMA cdcrelay TO shop_service;


REVOKE ALL ON FUNCTION cdcrelay.trace(event_id text, relay_slot text) FROM PUBLIC;
GRANT ALL ON FUNCTION cdcrelay.trace(event_id text, relay_slot text) TO shop_relay;
GRANT ALL ON FUNCTION cdcrelay.trace(event_id text, relay_slot text) TO shop_service;


GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE cdcrelay.dead_letters TO shop_relay;


GRANT SELECT ON TABLE cdcrelay.format TO shop_relay;


GRANT SELECT,UPDATE ON TABLE cdcrelay.head TO shop_relay;


GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE cdcrelay.ledger TO shop_relay;


GRANT SELECT ON TABLE public.outbox TO shop_relay;


