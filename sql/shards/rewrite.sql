-- One shard and one relation a transaction, and no gateway meanwhile: no server would see a deadlock
-- that runs through two of them.
CREATE FUNCTION bulla.rewrite_shard(table_name text, shard integer, kind text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    PERFORM bulla.tell_shard(t.id, shard, 'shard_rewrite', jsonb_build_array(table_name, kind));
END $$;
COMMENT ON FUNCTION bulla.rewrite_shard IS
    'internal: returns the free space in a shard''s records, seals, nodes or packs to its file '
    'system';

-- VACUUM cannot run inside the transaction that postgres_fdw opens. CLUSTER can.
CREATE FUNCTION bulla.shard_rewrite(table_name text, kind text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    EXECUTE format('CLUSTER %1$s USING %2$I; ALTER TABLE %1$s SET WITHOUT CLUSTER; ANALYZE %1$s',
                   CASE kind WHEN 'records' THEN t.records WHEN 'seals' THEN t.seals
                             WHEN 'nodes' THEN t.nodes WHEN 'packs' THEN t.packs END,
                   format(CASE kind WHEN 'records' THEN 'bulla_%s_%s' ELSE '%s_%s_pkey' END,
                          kind, t.id));
END $$;
COMMENT ON FUNCTION bulla.shard_rewrite IS
    'internal: on a shard: rewrites a table''s records, seals, nodes or packs';
