-- The provers only fetch. The driver checks all that they return, and asks again for any node that
-- it lacks. Every lookup here is by index, whatever the statistics say. On a coordinator, each
-- hands its work to the shards.

CREATE FUNCTION bulla.prove_heads(table_name text, devices text[] DEFAULT NULL)
RETURNS TABLE (name text, device integer, epochs bigint, sealed_at timestamptz, seal bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT h.* FROM (
            SELECT array_agg(shard) AS shards, array_agg(arguments) AS arguments FROM (
                SELECT r.shard, jsonb_build_array(table_name, array_agg(r.name)) AS arguments
                FROM bulla_data.roster r
                WHERE r.table_id = t.id AND r.name = ANY (coalesce(devices, ARRAY(
                    SELECT every.name FROM bulla_data.roster every WHERE every.table_id = t.id)))
                GROUP BY r.shard) each) calls,
            bulla.ask_shards(t.id, 'prove_heads', calls.shards, calls.arguments) answer,
            json_to_recordset(answer)
                AS h (name text, device integer, epochs bigint, sealed_at timestamptz, seal bytea);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT r.name, r.device, coalesce(s.epoch + 1, 0), s.sealed_at, s.seal
        FROM bulla_data.roster r
        LEFT JOIN LATERAL (SELECT * FROM %s WHERE device = r.device ORDER BY epoch DESC LIMIT 1) s
            ON true
        WHERE r.table_id = $1 AND ($2 IS NULL OR r.name = ANY ($2))
    $sql$, t.seals) USING t.id, devices;
END $$;
COMMENT ON FUNCTION bulla.prove_heads IS 'the newest seal of each device';

CREATE FUNCTION bulla.prove_nodes(table_name text, roots bigint[],
                                  since timestamptz DEFAULT '-infinity',
                                  until timestamptz DEFAULT 'infinity', span interval DEFAULT NULL)
RETURNS TABLE (id bigint, rows bigint, min_time timestamptz, max_time timestamptz, node bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT n.* FROM bulla.scatter(table_name, 'prove_nodes', roots,
                                                   jsonb_build_array(since, until, span)) answer,
            json_to_recordset(answer)
                AS n (id bigint, rows bigint, min_time timestamptz, max_time timestamptz, node bytea);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        WITH RECURSIVE walk AS (
            SELECT id, rows, min_time, max_time, node FROM %1$s WHERE id = ANY ($1)
            UNION ALL
            SELECT child.* FROM walk w, LATERAL (
                SELECT id, rows, min_time, max_time, node FROM %1$s
                WHERE id = ANY (bulla.node_children(w.id))
                OFFSET 0
            ) child
            WHERE bulla.node_height(w.id) > 0 AND w.rows > 0
              AND w.max_time >= $2 AND w.min_time <= $3
              AND (w.min_time < $2 OR w.max_time > $3 OR w.max_time - w.min_time >= $4)
        )
        SELECT * FROM walk
    $sql$, t.nodes) USING roots, since, until, span;
END $$;
COMMENT ON FUNCTION bulla.prove_nodes IS
    'the roots and, below them, the children of each node in the window that an edge cuts or that '
    'lasts as long as span';

CREATE FUNCTION bulla.prove_parts(table_name text, ids bigint[])
RETURNS TABLE (id bigint, node bytea, summary bytea, filter bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT n.* FROM bulla.scatter(table_name, 'prove_parts', ids) answer,
            json_to_recordset(answer) AS n (id bigint, node bytea, summary bytea, filter bytea)
        ORDER BY n.id;
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT id, node, summary, filter FROM %s WHERE id = ANY ($1) ORDER BY id
    $sql$, t.nodes) USING ids;
END $$;
COMMENT ON FUNCTION bulla.prove_parts IS 'nodes with their encrypted summaries and filters, by id';

CREATE FUNCTION bulla.prove_epochs(table_name text, leaves bigint[])
RETURNS TABLE (id bigint, seal bytea, pack bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET work_mem = '32MB' AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT e.* FROM bulla.scatter(table_name, 'prove_epochs', leaves) answer,
            json_to_recordset(answer) AS e (id bigint, seal bytea, pack bytea) ORDER BY e.id;
        RETURN;
    ELSIF t.packs IS NOT NULL THEN
        RETURN QUERY EXECUTE format($sql$
            SELECT n.id,
                   (SELECT seal FROM %1$s
                    WHERE device = bulla.node_device(n.id) AND epoch = bulla.node_epoch(n.id)),
                   coalesce((SELECT bulla.whole_pack(pack) FROM %3$s WHERE id = n.id), '')
            FROM %2$s n WHERE n.id = ANY ($1) ORDER BY n.id
        $sql$, t.seals, t.nodes, t.packs) USING leaves;
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT n.id,
               (SELECT seal FROM %2$s
                WHERE device = bulla.node_device(n.id) AND epoch = bulla.node_epoch(n.id)),
               (SELECT bulla.pack(seq, "time", payload) FROM (
                    SELECT seq, "time", payload FROM %1$s r
                    WHERE device = (SELECT name FROM bulla_data.roster
                                    WHERE table_id = $2 AND device = bulla.node_device(n.id))
                      AND seq >= n.first_seq AND seq < n.first_seq + n.rows
                    ORDER BY seq
                ) records)
        FROM %3$s n WHERE n.id = ANY ($1) ORDER BY n.id
    $sql$, t.records, t.seals, t.nodes) USING leaves, t.id;
END $$;
COMMENT ON FUNCTION bulla.prove_epochs IS 'the seal and the packed records of each leaf, by id';

CREATE FUNCTION bulla.prove_bundles(table_name text, device integer, first_epoch bigint,
                                    last_epoch bigint)
RETURNS TABLE (epoch bigint, bundle bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT b.*
        FROM bulla.ask_shards(t.id, 'prove_bundles', ARRAY[bulla.shard_of(t.id, device)],
                 ARRAY[jsonb_build_array(table_name, device, first_epoch, last_epoch)]) answer,
             json_to_recordset(answer) AS b (epoch bigint, bundle bytea);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT s.epoch, s.seal || (
            SELECT coalesce(string_agg(node || summary || filter, '' ORDER BY id), '') FROM %2$s
            WHERE id >= bulla.node_id($1, s.epoch, 0) AND id < bulla.node_id($1, s.epoch + 1, 0))
        FROM %1$s s WHERE s.device = $1 AND s.epoch BETWEEN $2 AND $3 ORDER BY s.epoch
    $sql$, t.seals, t.nodes) USING device, first_epoch, last_epoch;
END $$;
COMMENT ON FUNCTION bulla.prove_bundles IS 'epochs'' bundles, as the device sent them';

CREATE FUNCTION bulla.prove_seals(table_name text, leaves bigint[])
RETURNS TABLE (id bigint, seal bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT s.* FROM bulla.scatter(table_name, 'prove_seals', leaves) answer,
            json_to_recordset(answer) AS s (id bigint, seal bytea);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT leaf, s.seal FROM unnest($1) leaf, LATERAL (
            SELECT seal FROM %s
            WHERE device = bulla.node_device(leaf) AND epoch = bulla.node_epoch(leaf)
            OFFSET 0) s
    $sql$, t.seals) USING leaves;
END $$;
COMMENT ON FUNCTION bulla.prove_seals IS 'internal: the seal of each leaf';
