-- What a gateway needs, beyond pending.sql and settle.sql, to coordinate a storage budget.

CREATE FUNCTION bulla.pending_seals(table_id integer) RETURNS TABLE (device integer, seal bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT p.device, string_agg(p.body, '') FILTER (WHERE p.place = 0)
    FROM bulla_data.pending_parts p WHERE p.table_id = $1
    GROUP BY p.device, p.epoch HAVING count(*) = bulla.bundle_parts(p.epoch)
    ORDER BY p.device, p.epoch;
END $$;
COMMENT ON FUNCTION bulla.pending_seals IS 'internal: the pending seals whose nodes are all in';

CREATE FUNCTION bulla.settle_sample(table_name text, device integer, epoch bigint, round integer)
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    device_name text := (SELECT name FROM bulla_data.roster r WHERE (table_id, r.device) = (t.id, $2));
    bundle bytea;
    sealed record;
BEGIN
    SELECT string_agg(p.body, '' ORDER BY p.place) INTO bundle
    FROM bulla_data.pending_parts p WHERE (p.table_id, p.device, p.epoch) = (t.id, $2, $3);
    SELECT s.first_seq, s.first_seq + s.rows AS end_seq INTO sealed FROM bulla.read_seal(bundle) s;
    EXECUTE format($sql$
        WITH taken AS (
            DELETE FROM bulla_data.pending_records WHERE table_id = $1 AND device = $2 AND seq < $5
            RETURNING seq, body
        ), moved AS (
            INSERT INTO %s (device, seq, "time", payload)
            SELECT $3, seq, bulla.body_time(body), bulla.body_payload(body) FROM taken
            WHERE seq >= $4 AND bulla.seal_level($6, seq) >= $7 ORDER BY seq
            RETURNING seq, "time", payload
        )
        SELECT bulla.check_kept($6, bulla.pack(seq, "time", payload ORDER BY seq), $8, $7)
        FROM moved HAVING $4 < $5
    $sql$, t.records)
    USING t.id, device, device_name, sealed.first_seq, sealed.end_seq, bulla.bundle_seal(bundle),
          round, bulla.bundle_digests(bundle);
    PERFORM bulla.accept(table_name, device_name, ARRAY[bundle]);
    DELETE FROM bulla_data.pending_parts p WHERE (p.table_id, p.device) = (t.id, $2) AND p.epoch <= $3;
END $$;
COMMENT ON FUNCTION bulla.settle_sample IS
    'internal: moves what a round keeps of a pending epoch into its table, or raises; '
    'bulla.apply_budget must follow in the same transaction';
