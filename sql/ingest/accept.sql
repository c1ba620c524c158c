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

CREATE FUNCTION bulla.accept(table_name text, device_name text, bundles bytea[]) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    signer record;
    head record;
    epochs bigint;
    budgeted boolean := (SELECT budget IS NOT NULL FROM bulla_data.tables WHERE id = t.id);
BEGIN
    SELECT r.device, r.public_key INTO signer FROM bulla_data.roster r
    WHERE r.table_id = t.id AND r.name = device_name FOR NO KEY UPDATE;
    IF signer.public_key IS NULL THEN
        RAISE insufficient_privilege USING MESSAGE = format('device "%s" is %s', device_name,
            CASE WHEN FOUND THEN 'retired' ELSE 'not enrolled' END);
    END IF;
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
        PERFORM bulla.tell_shard(t.id, bulla.shard_of(t.id, signer.device), 'accept',
                                 jsonb_build_array(table_name, device_name, bundles));
        RETURN (SELECT s.epoch + 1 FROM bulla.read_seal(bundles[cardinality(bundles)]) s);
    ELSIF t.is_shard THEN
        -- A coordinator that pins this device from an older snapshot must then fail.
        UPDATE bulla_data.roster r SET table_id = r.table_id
        WHERE r.table_id = t.id AND r.device = signer.device;
    END IF;
    IF budgeted THEN
        bundles := bulla.note_levels(t.id, bundles);
    END IF;
    -- The provers would find the same, but their queries take longer to plan than an epoch to check.
    EXECUTE format($sql$
        SELECT seal, (SELECT string_agg(node, '' ORDER BY id) FROM %s
                      WHERE id = ANY (bulla.peak_ids(device, epoch + 1))) AS peaks
        FROM %s WHERE device = $1 ORDER BY epoch DESC LIMIT 1
    $sql$, t.nodes, t.seals) INTO head USING signer.device;
    epochs := bulla.check_chain(t.owner, t.uuid, signer.device, signer.public_key,
                                coalesce(head.seal, ''), coalesce(head.peaks, ''), bundles);
    EXECUTE format($sql$
        WITH nodes AS (INSERT INTO %3$s SELECT n.* FROM unnest($1) b, bulla.read_nodes(b) n)
        INSERT INTO %2$s
        SELECT s.device, s.epoch, s.sealed_at, s.seal FROM unnest($1) b, bulla.read_seal(b) s
        WHERE $3 OR bulla.check_pack(b, (
            SELECT bulla.pack(seq, "time", payload) FROM (
                SELECT seq, "time", payload FROM %1$s r
                WHERE device = $2 AND seq >= s.first_seq AND seq < s.first_seq + s.rows
                ORDER BY seq
            ) records)) = s.rows
    $sql$, t.records, t.seals, t.nodes) USING bundles, device_name, budgeted;
    RETURN epochs;
END $$;
COMMENT ON FUNCTION bulla.accept IS
    'stores a device''s next bundles, after checking them against the roster, the chain and the '
    'records already inserted (under a budget, bulla.apply_budget checks those); returns its count '
    'of epochs';
