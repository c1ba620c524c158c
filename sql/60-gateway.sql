-- What gateways keep. Nothing unsealed can be authenticated, so it waits here, where a later frame
-- displaces an earlier one, until its epoch's seal decides.

CREATE FUNCTION bulla.body_time(body bytea) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'bulla_body_time' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_time IS 'the time in the body of a record frame';

CREATE FUNCTION bulla.body_payload(body bytea) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_body_payload' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_payload IS 'the payload in the body of a record frame';

CREATE FUNCTION bulla.body_term(body bytea, term bigint, scheme integer) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_body_term' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_term IS 'a term in the body of a record frame, or NULL';

CREATE FUNCTION bulla.gateway_setup() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'62756c61'::integer, -1);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'bulla_data' AND tablename = 'pending') THEN
        RETURN;
    END IF;
    CREATE TABLE bulla_data.pending (
        table_id integer,
        device integer,
        public_key bytea NOT NULL,  -- the roster's when the frames came
        next_seq bigint NOT NULL,   -- every record before it is sealed or pending
        charged bigint NOT NULL,    -- at least the bytes that are pending
        PRIMARY KEY (table_id, device)
    ) WITH (fillfactor = 50);
    CREATE TABLE bulla_data.pending_records (
        table_id integer,
        device integer,
        seq bigint,
        body bytea NOT NULL,
        PRIMARY KEY (table_id, device, seq)
    );
    CREATE TABLE bulla_data.pending_parts (
        table_id integer,
        device integer,
        epoch bigint,
        place smallint,  -- in the bundle: 0 for the seal, and a node's height plus 1
        body bytea NOT NULL,
        PRIMARY KEY (table_id, device, epoch, place)
    );
    CREATE TABLE bulla_data.rounds (
        table_id integer,
        period bigint,
        round integer NOT NULL,  -- the coordinator's, which counts unsealed records too
        PRIMARY KEY (table_id, period)
    );
    CREATE TABLE bulla_data.set_aside (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        at timestamptz NOT NULL DEFAULT now(),
        source text NOT NULL,
        reason text NOT NULL,
        detail text NOT NULL,
        size integer NOT NULL,
        frame bytea NOT NULL  -- its start, if it is long
    );
END $$;
COMMENT ON FUNCTION bulla.gateway_setup IS 'creates the gateways'' tables, unless they are there';

CREATE FUNCTION bulla.may_write(table_id integer) RETURNS boolean
AS 'MODULE_PATHNAME', 'bulla_may_write' LANGUAGE C STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.may_write IS
    'whether the current role may add to a table; NULL if there is no such table';

CREATE FUNCTION bulla.refuse_other_table() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE insufficient_privilege
    USING MESSAGE = format('permission denied for another table''s rows of %s', TG_TABLE_NAME);
END $$;
COMMENT ON FUNCTION bulla.refuse_other_table IS 'the trigger that bulla.confine installs';

-- Row-level security would rule out COPY, and a dump by anyone but the owner. Statement triggers
-- would be cheaper, but some releases of PostgreSQL leave MERGE's rows out of a transition table.
CREATE FUNCTION bulla.confine() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE TRIGGER %I AFTER %s ON bulla_data.%I FOR EACH ROW WHEN (%s)
                       EXECUTE FUNCTION bulla.refuse_other_table()', name, event, relation, test)
        FROM (VALUES
            ('{pending, pending_records, pending_parts, rounds}', '{INSERT, UPDATE, DELETE}'),
            ('{levels, path_proofs}', '{INSERT, UPDATE}'),
            ('{roster}', '{UPDATE}')
        ) shared (relations, events), unnest(relations::text[]) relation, (VALUES
            ('INSERT', 'confine_insert', 'bulla.may_write(NEW.table_id) IS NOT TRUE'),
            ('UPDATE', 'confine_update',
             'NEW.table_id <> OLD.table_id OR bulla.may_write(OLD.table_id) IS NOT TRUE'),
            ('DELETE', 'confine_delete', 'bulla.may_write(OLD.table_id) IS FALSE')
        ) guards (event, name, test)
        WHERE event = ANY (events::text[]) AND NOT EXISTS (
            SELECT FROM pg_trigger
            WHERE tgrelid = format('bulla_data.%I', relation)::regclass AND tgname = name)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.confine IS
    'in relations that all tables share, keeps each role to the rows of tables that it may add to';

CREATE FUNCTION bulla.grant_gateway(table_name text, gateway regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.gateway_setup(), bulla.path_setup();
    PERFORM bulla.confine();
    -- Locking a row of the roster takes the right to update one of its columns.
    EXECUTE format($sql$
        GRANT USAGE ON SCHEMA bulla_data, %5$I TO %1$s;
        GRANT SELECT ON bulla_data.entry_hashes, bulla_data.tables, bulla_data.roster,
            bulla_data.paths TO %1$s;
        GRANT SELECT, INSERT, UPDATE ON bulla_data.path_proofs TO %1$s;
        GRANT UPDATE (table_id) ON bulla_data.roster TO %1$s;
        GRANT SELECT, INSERT ON %2$s, %3$s, %4$s TO %1$s;
        GRANT SELECT, INSERT, UPDATE, DELETE ON bulla_data.pending, bulla_data.pending_records,
            bulla_data.pending_parts, bulla_data.rounds TO %1$s;
        GRANT SELECT (id), INSERT, DELETE ON bulla_data.set_aside TO %1$s
    $sql$, gateway, t.records, t.seals, t.nodes,
        (SELECT schema FROM bulla_data.tables WHERE id = t.id));
    IF (SELECT budget FROM bulla_data.tables WHERE id = t.id) IS NOT NULL THEN
        EXECUTE format('GRANT DELETE ON %1$s TO %2$s;
                        GRANT SELECT, INSERT, UPDATE ON bulla_data.levels TO %2$s',
                       t.records, gateway);
    END IF;
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.grant_gateway IS 'lets a role run a gateway for a table';

CREATE FUNCTION bulla.device_terms(table_name text)
RETURNS TABLE (term bigint, column_name name, dictionary text)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT substr(a.attname, 6)::bigint, a.attname,
           CASE WHEN to_regclass('bulla_data.' || named) IS NOT NULL THEN named END COLLATE "default"
    FROM bulla.find_table(table_name) t, pg_attribute a,
         format('order_%s_%s', t.id, substr(a.attname, 6)) named
    WHERE a.attrelid = t.records::regclass AND a.attname ~ '^term_[0-9]+$';
END $$;
COMMENT ON FUNCTION bulla.device_terms IS 'where each term goes, and an order term''s dictionary';

CREATE FUNCTION bulla.forget_pending(table_id integer, device integer) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM bulla_data.pending_records p WHERE (p.table_id, p.device) = ($1, $2);
    DELETE FROM bulla_data.pending_parts p WHERE (p.table_id, p.device) = ($1, $2);
    DELETE FROM bulla_data.pending p WHERE (p.table_id, p.device) = ($1, $2);
END $$;
COMMENT ON FUNCTION bulla.forget_pending IS 'drops all that is unsealed of a device, which resends';

CREATE FUNCTION bulla.sweep_pending() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.forget_pending(p.table_id, p.device) FROM bulla_data.pending p
    WHERE NOT EXISTS (SELECT FROM bulla_data.roster r WHERE r.table_id = p.table_id
                      AND r.device = p.device AND r.public_key = p.public_key)
      AND bulla.may_write(p.table_id) IS NOT FALSE;
    DELETE FROM bulla_data.rounds WHERE table_id NOT IN (SELECT id FROM bulla_data.tables);
END $$;
COMMENT ON FUNCTION bulla.sweep_pending IS
    'drops what no seal can take any more: that of retired devices and dropped tables';

CREATE FUNCTION bulla.pending_bytes(table_id integer, device integer) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(sum(length(body) + 64), 0) FROM (
        SELECT body FROM bulla_data.pending_records p WHERE (p.table_id, p.device) = ($1, $2)
        UNION ALL
        SELECT body FROM bulla_data.pending_parts p WHERE (p.table_id, p.device) = ($1, $2)) p);
END $$;
COMMENT ON FUNCTION bulla.pending_bytes IS 'the size of a device''s pending frames, plus 64 for each';

CREATE FUNCTION bulla.pending_state(table_name text, devices integer[], everyone boolean)
RETURNS TABLE (device integer, public_key bytea, head bytea, next_seq bigint, charged bigint,
               ahead bigint[], sealing boolean)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    -- No server would see a deadlock that runs through two shards.
    IF everyone OR t.shards > 0 THEN
        PERFORM pg_advisory_xact_lock(x'62756c61'::integer, t.id);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(x'62756c61'::integer, t.id);
        -- One lock for each device would fill the lock table.
        PERFORM pg_advisory_xact_lock(x'62756c70'::integer + lane, t.id)
        FROM (SELECT DISTINCT d % 8 AS lane FROM unnest(devices) d ORDER BY 1) lanes;
    END IF;
    IF everyone THEN
        devices := devices || ARRAY(SELECT p.device FROM bulla_data.pending p WHERE table_id = t.id);
    END IF;
    PERFORM bulla.forget_pending(t.id, p.device)
    FROM bulla_data.pending p
    WHERE p.table_id = t.id AND p.device = ANY (devices) AND p.public_key IS DISTINCT FROM (
        SELECT r.public_key FROM bulla_data.roster r WHERE r.table_id = t.id AND r.device = p.device);
    RETURN QUERY EXECUTE format($sql$
        SELECT r.device, r.public_key, s.seal, coalesce(p.next_seq, 0), coalesce(p.charged, 0),
               ARRAY(SELECT seq FROM bulla_data.pending_records
                     WHERE table_id = $1 AND device = r.device AND seq >= p.next_seq),
               (SELECT true FROM bulla_data.pending_parts WHERE table_id = $1 AND device = r.device
                AND epoch = coalesce(s.epoch + 1, 0) AND place = 0) IS NOT NULL
        FROM bulla_data.roster r
        LEFT JOIN LATERAL (SELECT * FROM bulla_data.pending
                           WHERE table_id = $1 AND device = r.device LIMIT 1) p ON true
        LEFT JOIN %s
        WHERE r.table_id = $1 AND r.device = ANY ($2)
    $sql$, CASE t.shards WHEN 0 THEN format($sql$
        LATERAL (SELECT * FROM %s WHERE device = r.device ORDER BY epoch DESC LIMIT 1) s ON true
    $sql$, t.seals) ELSE $sql$
        (SELECT device, epochs - 1 AS epoch, seal FROM bulla.prove_heads($3, ARRAY(
            SELECT name FROM bulla_data.roster WHERE table_id = $1 AND device = ANY ($2)))
        ) s ON s.device = r.device
    $sql$ END) USING t.id, devices, table_name;
END $$;
COMMENT ON FUNCTION bulla.pending_state IS
    'keeps other gateways from devices until the transaction ends, and says how far they are: '
    'the last seal, the records held past a gap, and whether the next seal is in; everyone adds '
    'all the devices that a gateway has heard';

CREATE FUNCTION bulla.bundle_parts(epoch bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN 1 + bit_count((epoch # (epoch + 1))::bit(64));
COMMENT ON FUNCTION bulla.bundle_parts IS
    'counts the seal, the leaf, and a node for each trailing one bit of the epoch';

CREATE FUNCTION bulla.settle(table_name text, devices integer[], epochs bigint[])
RETURNS TABLE (device integer, seal bytea, refusal text)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    move text;
    next_epoch bigint;
    signer record;
    sealed record;
    bundle bytea;
BEGIN
    SELECT format($sql$
        WITH moved AS (DELETE FROM bulla_data.pending_records
                       WHERE table_id = $1 AND device = $2 AND seq < $5 RETURNING seq, body)
        INSERT INTO %s (device, seq, "time", payload%s)
        SELECT $3, seq, bulla.body_time(body), bulla.body_payload(body)%s FROM moved WHERE seq >= $4
    $sql$, t.records, string_agg(format(', %I', d.column_name), ''), string_agg(format(
        ', coalesce(bulla.body_term(body, %1$s, 3), bulla.body_term(body, %1$s, 1),
                    bulla.body_term(body, %1$s, 2),
                    bulla.elgamal_expand(bulla.body_term(body, %1$s, 4)))', d.term), ''))
    INTO move FROM bulla.device_terms(table_name) d;

    FOR device, next_epoch IN SELECT * FROM unnest(devices, epochs) ORDER BY 1 LOOP
        SELECT r.name, p.next_seq INTO signer
        FROM bulla_data.roster r JOIN bulla_data.pending p USING (table_id, device)
        WHERE r.table_id = t.id AND r.device = settle.device;
        refusal := NULL;
        WHILE refusal IS NULL LOOP
            SELECT string_agg(p.body, '' ORDER BY p.place) INTO bundle
            FROM bulla_data.pending_parts p
            WHERE p.table_id = t.id AND p.device = settle.device AND p.epoch = next_epoch
            HAVING count(*) = bulla.bundle_parts(next_epoch);
            EXIT WHEN NOT FOUND;
            SELECT s.first_seq, s.first_seq + s.rows AS end_seq, s.seal INTO sealed
            FROM bulla.read_seal(bundle) s;
            EXIT WHEN sealed.end_seq > signer.next_seq;
            seal := sealed.seal;
            BEGIN
                EXECUTE move USING t.id, device, signer.name, sealed.first_seq, sealed.end_seq;
                PERFORM bulla.accept(table_name, signer.name, ARRAY[bundle]);
                DELETE FROM bulla_data.pending_parts p
                WHERE p.table_id = t.id AND p.device = settle.device AND p.epoch <= next_epoch;
                next_epoch := next_epoch + 1;
            EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                -- Which frame is junk is unknown. The rest stay, so that the good ones add up over
                -- a lossy link, and the seal's return starts the next attempt.
                refusal := SQLERRM;
                DELETE FROM bulla_data.pending_parts p WHERE p.table_id = t.id
                AND p.device = settle.device AND p.epoch = next_epoch AND p.place = 0;
            END;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.settle IS
    'moves whole pending epochs of devices, from the given ones on, into their table; returns each '
    'seal tried, with the reason if it was refused';
