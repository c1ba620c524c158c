-- A writer inserts the records of whole epochs, and then hands over each epoch's bundle: its seal,
-- and the history nodes that it completes. bulla.accept locks the device, checks that the seals are
-- signed and continue its chain, and reads the records back to check them against each seal. If it
-- raises, the records go with the transaction. This only keeps junk out of an honest server:
-- readers check everything again. On a packed table the records then move into packs; writers that
-- know of packs call bulla.accept_packs instead.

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

CREATE FUNCTION bulla.lock_signers(table_id integer, is_shard boolean, device_names text[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off AS $$
DECLARE
    device_name text;
    last_name text;
    signer record;
BEGIN
    FOREACH device_name IN ARRAY device_names LOOP
        CONTINUE WHEN device_name = last_name;
        last_name := device_name;
        SELECT r.device, r.public_key INTO signer FROM bulla_data.roster r
        WHERE r.table_id = $1 AND r.name = device_name FOR NO KEY UPDATE;
        IF signer.public_key IS NULL THEN
            RAISE insufficient_privilege USING MESSAGE = format('device "%s" is %s', device_name,
                CASE WHEN FOUND THEN 'retired' ELSE 'not enrolled' END);
        ELSIF is_shard THEN
            -- A coordinator that pins this device from an older snapshot must then fail.
            UPDATE bulla_data.roster r SET table_id = r.table_id
            WHERE r.table_id = $1 AND r.device = signer.device;
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.lock_signers IS
    'internal: as bulla.lock_devices, and raises unless all of them may sign';

-- Readers would take such a seal for a rollback, for good. A shard has no manifest to ask.
CREATE FUNCTION bulla.check_manifests(bundles bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM bulla_data.entry_hashes) AND EXISTS (
        SELECT FROM (SELECT DISTINCT bulla.seal_manifest(b) AS named FROM unnest(bundles) b
                     WHERE length(b) >= bulla.seal_size()) seals
        WHERE NOT EXISTS (SELECT FROM bulla_data.entry_hashes WHERE hash = named)
    ) THEN
        RAISE check_violation USING MESSAGE = 'the seal was made under a manifest that this '
            'database lacks: after a restore, run bulla device replace';
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_manifests IS
    'internal: raises if a seal names an entry of the manifest that is not here';

-- Planning its queries takes longer than checking an epoch, so a gateway gives it many devices.
CREATE FUNCTION bulla.accept_all(table_name text, device_names text[], bundles bytea[])
RETURNS bigint LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    share integer := cardinality(bundles) / cardinality(device_names);
    names text[] := ARRAY(SELECT unnest(array_fill(unnest(device_names), ARRAY[share])));
    packs bytea[];
    epochs bigint;
    budgeted boolean := (SELECT budget IS NOT NULL FROM bulla_data.tables WHERE id = t.id);
BEGIN
    IF share * cardinality(device_names) <> cardinality(bundles) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'each device needs as many bundles';
    END IF;
    -- Slices below count from 1.
    bundles := ARRAY(SELECT unnest(bundles));
    PERFORM bulla.lock_signers(t.id, t.is_shard, device_names);
    -- It may have been packed while this waited.
    t := bulla.find_table(table_name);
    epochs := (SELECT max(s.epoch) + 1 FROM unnest(bundles[cardinality(bundles) - share + 1:]) b,
                                            bulla.read_seal(b) s);
    PERFORM bulla.check_manifests(bundles);
    IF t.shards > 0 THEN
        PERFORM bulla.tell_shard(t.id, r.shard, 'accept', jsonb_build_array(
            table_name, d.name, bundles[(d.i - 1) * share + 1 : d.i * share]))
        FROM unnest(device_names) WITH ORDINALITY d (name, i)
        JOIN bulla_data.roster r ON r.table_id = t.id AND r.name = d.name;
        RETURN epochs;
    ELSIF t.packs IS NOT NULL THEN
        EXECUTE format($sql$
            WITH epochs AS (
                SELECT e.name, e.place, s.first_seq, s.first_seq + s.rows AS end_seq
                FROM unnest($1, $2) WITH ORDINALITY e (name, bundle, place), bulla.read_seal(bundle) s
            ), taken AS (
                DELETE FROM %1$s r USING epochs e
                WHERE r.device = e.name AND r.seq >= e.first_seq AND r.seq < e.end_seq
                RETURNING e.place, r.seq, r."time", r.payload
            )
            SELECT array_agg(bulla.shorten_pack(pack) ORDER BY place) FROM (
                SELECT place, bulla.pack(seq, "time", payload ORDER BY seq)
                FROM epochs LEFT JOIN taken USING (place) GROUP BY place) packs
        $sql$, t.records) INTO packs USING names, bundles;
        PERFORM bulla.accept_packs(table_name, names, bundles, packs);
        RETURN epochs;
    END IF;
    IF budgeted THEN
        bundles := bulla.note_levels(t.id, bundles);
    END IF;
    PERFORM bulla.check_chains(table_name, names, bundles);
    EXECUTE format($sql$
        WITH nodes AS (INSERT INTO %3$s SELECT n.* FROM unnest($1) b, bulla.read_nodes(b) n)
        INSERT INTO %2$s
        SELECT s.device, s.epoch, s.sealed_at, s.seal
        FROM unnest($1, $2) e (bundle, name), bulla.read_seal(bundle) s
        WHERE $3 OR bulla.check_pack(bundle, (
            SELECT bulla.pack(seq, "time", payload) FROM (
                SELECT seq, "time", payload FROM %1$s r
                WHERE device = e.name AND seq >= s.first_seq AND seq < s.first_seq + s.rows
                ORDER BY seq
            ) records)) = s.rows
    $sql$, t.records, t.seals, t.nodes) USING bundles, names, budgeted;
    RETURN epochs;
END $$;
COMMENT ON FUNCTION bulla.accept_all IS
    'internal: as bulla.accept, for devices that each have an equal share of the bundles, in turn; '
    'returns the last one''s count of epochs';

CREATE FUNCTION bulla.accept(table_name text, device_name text, bundles bytea[]) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(bulla.accept_all(table_name, ARRAY[device_name], bundles),
                    (SELECT h.epochs FROM bulla.prove_heads(table_name, ARRAY[device_name]) h));
END $$;
COMMENT ON FUNCTION bulla.accept IS
    'stores a device''s next bundles, after checking them against the roster, the chain and the '
    'records already inserted (under a budget, bulla.apply_budget checks those); returns its count '
    'of epochs';
