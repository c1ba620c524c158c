-- A pending epoch is whole once its seal, its nodes and every record up to its end are in. It then
-- moves into the table, through bulla.accept_all. Many devices' epochs are tried together in a
-- subtransaction. If that fails each is tried alone, so that one device's junk stops no other.

CREATE FUNCTION bulla.bundle_parts(epoch bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN 1 + bit_count((epoch # (epoch + 1))::bit(64));
COMMENT ON FUNCTION bulla.bundle_parts IS
    'internal: counts the seal, the leaf, and a node for each trailing one bit of the epoch';

CREATE FUNCTION bulla.try_epochs(table_name text, id integer, move text, devices integer[],
                                 names text[], bundles bytea[]) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE move USING id, devices, names, bundles;
    PERFORM bulla.accept_all(table_name, names, bundles);
    FOR i IN 1 .. cardinality(devices) LOOP
        DELETE FROM bulla_data.pending_parts p WHERE p.table_id = id AND p.device = devices[i]
        AND p.epoch <= (SELECT s.epoch FROM bulla.read_seal(bundles[i]) s);
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
    RETURN SQLERRM;
END $$;
COMMENT ON FUNCTION bulla.try_epochs IS
    'internal: for bulla.settle: accepts one whole epoch of each device, or none and says why';

CREATE FUNCTION bulla.settle(table_name text, devices integer[], epochs bigint[])
RETURNS TABLE (device integer, seal bytea, refusal text)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    together constant integer := 64;
    move text;
    whole record;
    all_accepted boolean;
    next_devices integer[];
    next_epochs bigint[];
BEGIN
    SELECT format($sql$
        INSERT INTO %s (device, seq, "time", payload%s)
        SELECT e.name, seq, bulla.body_time(body), bulla.body_payload(body)%s
        FROM unnest($2, $3, $4) e (device, name, bundle), bulla.read_seal(e.bundle) s,
             bulla.take_pending($1, e.device, s.first_seq, s.first_seq + s.rows)
    $sql$, t.records, string_agg(format(', %I', d.column_name), ''), string_agg(format(
        ', coalesce(bulla.body_term(body, %1$s, 3), bulla.body_term(body, %1$s, 1),
                    bulla.body_term(body, %1$s, 2),
                    bulla.elgamal_expand(bulla.body_term(body, %1$s, 4)))', d.term), ''))
    INTO move FROM bulla.device_terms(table_name) d;

    -- Each turn takes the next epoch of every device whose last was accepted.
    WHILE cardinality(devices) > 0 LOOP
        next_devices := '{}';
        next_epochs := '{}';
        FOR whole IN
            SELECT array_agg(e.device ORDER BY n) AS devices, array_agg(e.name ORDER BY n) AS names,
                   array_agg(e.epoch ORDER BY n) AS epochs, array_agg(e.bundle ORDER BY n) AS bundles
            FROM (
                SELECT d.device, d.epoch, b.bundle, row_number() OVER (ORDER BY d.device) - 1 AS n,
                       (SELECT r.name FROM bulla_data.roster r
                        WHERE r.table_id = t.id AND r.device = d.device)
                FROM unnest(devices, epochs) d (device, epoch), LATERAL (
                    SELECT string_agg(p.body, '' ORDER BY p.place) AS bundle
                    FROM bulla_data.pending_parts p
                    WHERE p.table_id = t.id AND p.device = d.device AND p.epoch = d.epoch
                    HAVING count(*) = bulla.bundle_parts(d.epoch)
                ) b, bulla.read_seal(b.bundle) s
                WHERE s.first_seq + s.rows <= (SELECT p.next_seq FROM bulla_data.pending p
                                               WHERE p.table_id = t.id AND p.device = d.device)
            ) e GROUP BY n / together ORDER BY n / together
        LOOP
            refusal := bulla.try_epochs(table_name, t.id, move, whole.devices, whole.names,
                                        whole.bundles);
            all_accepted := refusal IS NULL;
            FOR i IN 1 .. cardinality(whole.devices) LOOP
                device := whole.devices[i];
                seal := bulla.bundle_seal(whole.bundles[i]);
                IF NOT all_accepted AND cardinality(whole.devices) > 1 THEN
                    refusal := bulla.try_epochs(table_name, t.id, move, whole.devices[i:i],
                                                whole.names[i:i], whole.bundles[i:i]);
                END IF;
                IF refusal IS NULL THEN
                    next_devices := next_devices || device;
                    next_epochs := next_epochs || (whole.epochs[i] + 1);
                ELSE
                    -- Which frame is junk is unknown. The rest stay, so that the good ones add up
                    -- over a lossy link, and the seal's return starts the next attempt.
                    DELETE FROM bulla_data.pending_parts p WHERE p.table_id = t.id
                    AND p.device = settle.device AND p.epoch = whole.epochs[i] AND p.place = 0;
                END IF;
                RETURN NEXT;
            END LOOP;
        END LOOP;
        devices := next_devices;
        epochs := next_epochs;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.settle IS
    'internal: moves whole pending epochs of devices, from the given ones on, into their table; '
    'returns each seal tried, with the reason if it was refused';
