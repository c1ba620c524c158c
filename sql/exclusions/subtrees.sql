-- A node's summary covers all its epochs, so a walk cannot start from a node that has an excluded
-- one. Going down from the peaks, this splits each node that is partly excluded, until every node
-- is wholly in or wholly out.

CREATE FUNCTION bulla.kept_ids(table_name text, device integer, epochs bigint,
                               OUT roots bigint[], OUT beside bigint[])
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    gone int8multirange := (SELECT r.excluded_epochs FROM bulla_data.roster r
                            WHERE r.table_id = t.id AND r.device = kept_ids.device);
BEGIN
    WITH RECURSIVE walk(id) AS (
        SELECT unnest(bulla.peak_ids(device, epochs))
        UNION ALL
        SELECT unnest(bulla.node_children(id)) FROM walk
        WHERE gone && bulla.node_epochs(id) AND NOT gone @> bulla.node_epochs(id)
    )
    SELECT coalesce(array_agg(id ORDER BY id) FILTER (WHERE NOT gone && epochs_of), '{}'),
           coalesce(array_agg(id ORDER BY id) FILTER (WHERE gone && epochs_of), '{}')
    INTO roots, beside FROM walk, bulla.node_epochs(id) epochs_of;
END $$;
COMMENT ON FUNCTION bulla.kept_ids IS
    'the greatest subtrees of a history with no excluded epoch, and the other nodes that tie them '
    'to its peaks';
