-- A writer hands over each epoch of a packed table whole: its bundle and its pack. Only
-- bulla.check_epochs needs C. It keeps junk out, and nothing else here relies on it.

CREATE FUNCTION bulla.accept_packs(table_name text, device_names text[], bundles bytea[],
                                   packs bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.packs IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('"%s" is not a packed table', table_name);
    ELSIF cardinality(bundles) <> cardinality(device_names)
          OR cardinality(bundles) <> cardinality(packs) THEN
        RAISE invalid_parameter_value
        USING MESSAGE = 'each epoch needs a device, a bundle and a pack';
    END IF;
    PERFORM bulla.lock_signers(t.id, t.is_shard, device_names), bulla.check_manifests(bundles);
    IF t.shards > 0 THEN
        PERFORM bulla.tell_shard(t.id, r.shard, 'accept_packs', jsonb_build_array(
            table_name, array_agg(e.name ORDER BY place), array_agg(e.bundle ORDER BY place),
            array_agg(e.pack ORDER BY place)))
        FROM unnest(device_names, bundles, packs) WITH ORDINALITY e (name, bundle, pack, place)
        JOIN bulla_data.roster r ON r.table_id = t.id AND r.name = e.name
        GROUP BY r.shard ORDER BY r.shard;
        RETURN;
    END IF;
    PERFORM bulla.check_epochs(table_name, device_names, bundles, packs);
    -- In a select list, unnest makes no copy of the packs.
    EXECUTE format($sql$
        WITH nodes AS (INSERT INTO %2$s SELECT * FROM bulla.split_nodes($1)),
        epochs AS MATERIALIZED (SELECT * FROM bulla.split_seals($1)),
        seals AS (INSERT INTO %1$s SELECT id >> 38, (id >> 6) & 4294967295, sealed_at, seal
                  FROM epochs)
        INSERT INTO %3$s SELECT * FROM (
            SELECT unnest(ids), unnest(first_seqs), unnest(counts) AS rows, unnest($2)
            FROM (SELECT array_agg(id), array_agg(first_seq), array_agg(rows) FROM epochs)
                 listed (ids, first_seqs, counts)) packs
        WHERE rows > 0
    $sql$, t.seals, t.nodes, t.packs) USING bundles, packs;
END $$;
COMMENT ON FUNCTION bulla.accept_packs IS
    'stores epochs of a packed table, given the device, the bundle and the pack of each; a device''s '
    'epochs must be its next ones, in order';
