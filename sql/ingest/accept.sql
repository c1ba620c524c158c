-- A writer inserts the records of whole epochs, and then hands over each epoch's bundle: its seal,
-- and the history nodes that it completes. bulla.accept locks the device, checks that the seals are
-- signed and continue its chain, and reads the records back to check them against each seal. If it
-- raises, the records go with the transaction. This only keeps junk out of an honest server:
-- readers check everything again.

CREATE FUNCTION bulla.lock_devices(table_name text, devices text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM FROM bulla_data.roster r WHERE r.table_id = t.id AND r.name = ANY (devices)
    ORDER BY r.device FOR NO KEY UPDATE;
END $$;
COMMENT ON FUNCTION bulla.lock_devices IS
    'internal: keeps other writers from these devices until the transaction ends';

-- Planning its queries takes longer than checking an epoch, so a gateway gives it many devices.
CREATE FUNCTION bulla.accept_all(table_name text, device_names text[], bundles bytea[])
RETURNS bigint LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    share integer := cardinality(bundles) / cardinality(device_names);
    device_name text;
    signer record;
    devices integer[];
    keys bytea[];
    head record;
    own bytea[];
    epochs bigint;
    budgeted boolean := (SELECT budget IS NOT NULL FROM bulla_data.tables WHERE id = t.id);
BEGIN
    IF share * cardinality(device_names) <> cardinality(bundles) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'each device needs as many bundles';
    END IF;
    -- Slices below count from 1.
    bundles := ARRAY(SELECT unnest(bundles));
    FOREACH device_name IN ARRAY device_names LOOP
        SELECT r.device, r.public_key INTO signer FROM bulla_data.roster r
        WHERE r.table_id = t.id AND r.name = device_name FOR NO KEY UPDATE;
        IF signer.public_key IS NULL THEN
            RAISE insufficient_privilege USING MESSAGE = format('device "%s" is %s', device_name,
                CASE WHEN FOUND THEN 'retired' ELSE 'not enrolled' END);
        END IF;
        devices := devices || signer.device;
        keys := keys || signer.public_key;
    END LOOP;
    -- Readers would take such a seal for a rollback, for good. A shard has no manifest to ask.
    IF EXISTS (SELECT FROM bulla_data.entry_hashes) AND EXISTS (
        SELECT FROM (SELECT DISTINCT bulla.seal_manifest(s.seal) AS named
                     FROM unnest(bundles) b, bulla.read_seal(b) s) seals
        WHERE NOT EXISTS (SELECT FROM bulla_data.entry_hashes WHERE hash = named)
    ) THEN
        RAISE check_violation USING MESSAGE = 'the seal was made under a manifest that this '
            'database lacks: after a restore, run bulla device replace';
    END IF;
    IF t.shards > 0 THEN
        FOR i IN 1 .. cardinality(devices) LOOP
            own := bundles[(i - 1) * share + 1 : i * share];
            PERFORM bulla.tell_shard(t.id, bulla.shard_of(t.id, devices[i]), 'accept',
                                     jsonb_build_array(table_name, device_names[i], own));
        END LOOP;
        RETURN (SELECT s.epoch + 1 FROM bulla.read_seal(bundles[cardinality(bundles)]) s);
    ELSIF t.is_shard THEN
        -- A coordinator that pins these devices from an older snapshot must then fail.
        UPDATE bulla_data.roster r SET table_id = r.table_id
        WHERE r.table_id = t.id AND r.device = ANY (devices);
    END IF;
    IF budgeted THEN
        bundles := bulla.note_levels(t.id, bundles);
    END IF;
    -- The provers would find the same, but their queries take longer still to plan.
    FOR head IN EXECUTE format($sql$
        SELECT d.i, s.seal, (SELECT string_agg(node, '' ORDER BY id) FROM %s
                             WHERE id = ANY (bulla.peak_ids(d.device, s.epoch + 1))) AS peaks
        FROM unnest($1) WITH ORDINALITY d (device, i) LEFT JOIN LATERAL (
            SELECT epoch, seal FROM %s WHERE device = d.device ORDER BY epoch DESC LIMIT 1) s ON true
    $sql$, t.nodes, t.seals) USING devices LOOP
        own := bundles[(head.i - 1) * share + 1 : head.i * share];
        epochs := bulla.check_chain(t.owner, t.uuid, devices[head.i], keys[head.i],
                                    coalesce(head.seal, ''), coalesce(head.peaks, ''), own);
    END LOOP;
    EXECUTE format($sql$
        WITH nodes AS (INSERT INTO %3$s SELECT n.* FROM unnest($1) b, bulla.read_nodes(b) n)
        INSERT INTO %2$s
        SELECT s.device, s.epoch, s.sealed_at, s.seal
        FROM unnest($1) WITH ORDINALITY b (bundle, i), bulla.read_seal(bundle) s
        WHERE $3 OR bulla.check_pack(bundle, (
            SELECT bulla.pack(seq, "time", payload) FROM (
                SELECT seq, "time", payload FROM %1$s r
                WHERE device = $2[(b.i - 1) / $4 + 1]
                  AND seq >= s.first_seq AND seq < s.first_seq + s.rows
                ORDER BY seq
            ) records)) = s.rows
    $sql$, t.records, t.seals, t.nodes) USING bundles, device_names, budgeted, share;
    RETURN epochs;
END $$;
COMMENT ON FUNCTION bulla.accept_all IS
    'internal: as bulla.accept, for devices that each have an equal share of the bundles, in turn; '
    'returns the last one''s count of epochs';

CREATE FUNCTION bulla.accept(table_name text, device_name text, bundles bytea[]) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN bulla.accept_all(table_name, ARRAY[device_name], bundles);
END $$;
COMMENT ON FUNCTION bulla.accept IS
    'stores a device''s next bundles, after checking them against the roster, the chain and the '
    'records already inserted (under a budget, bulla.apply_budget checks those); returns its count '
    'of epochs';
