-- Only audits and upkeep ask this, so it reads the list of packs once, and needs no index of its own.
CREATE FUNCTION bulla.packed_seqs(table_name text)
RETURNS TABLE (device integer, name text, records bigint, seqs int8multirange)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = on AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN QUERY EXECUTE format($sql$
        SELECT p.device, coalesce(r.name, '#' || p.device) COLLATE "default", p.records, p.seqs
        FROM (SELECT bulla.node_device(id) AS device, sum(rows)::bigint AS records,
                     range_agg(int8range(first_seq, first_seq + rows)) AS seqs
              FROM %s GROUP BY 1) p
        LEFT JOIN bulla_data.roster r ON r.table_id = $1 AND r.device = p.device
    $sql$, t.packs) USING t.id;
END $$;
COMMENT ON FUNCTION bulla.packed_seqs IS
    'internal: for each device, how many records its packs say they hold, and which';
