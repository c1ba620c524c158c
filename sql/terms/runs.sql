-- To decrypt a sum, a reader needs the key of each record in it. A run is a device's consecutive
-- epochs with records that one writer sealed, so one seal stands for the whole run.

CREATE FUNCTION bulla.prove_runs(table_name text, devices integer[], first_epochs bigint[])
RETURNS TABLE (device integer, starts bytea, seal bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT r.device, r.starts, r.seal FROM (
            SELECT array_agg(shard) AS shards, array_agg(arguments) AS arguments FROM (
                SELECT shard, jsonb_build_array(table_name, array_agg(wanted.device),
                                                array_agg(wanted.first)) AS arguments
                FROM unnest(devices, first_epochs) AS wanted (device, first),
                     bulla.shard_of(t.id, wanted.device) shard GROUP BY shard) each) calls,
            bulla.ask_shards(t.id, 'prove_runs', calls.shards, calls.arguments) answer,
            ROWS FROM (json_to_recordset(answer) AS (device integer, starts bytea, seal bytea))
                WITH ORDINALITY r
        ORDER BY r.device, r.ordinality;
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT wanted.device, runs.starts,
               (SELECT seal FROM %1$s WHERE device = wanted.device AND epoch = runs.last)
        FROM unnest($1, $2) AS wanted (device, first), LATERAL (
            SELECT string_agg(start, '' ORDER BY epoch) AS starts, max(epoch) AS last
            FROM (SELECT *, count(*) FILTER (WHERE changed) OVER (ORDER BY epoch) AS run FROM (
                SELECT epoch, start, writer <> lag(writer) OVER (ORDER BY epoch) AS changed FROM (
                    SELECT epoch, bulla.seal_start(seal) AS start, bulla.seal_writer(seal) AS writer
                    FROM %1$s WHERE device = wanted.device AND epoch >= wanted.first
                      AND bulla.seal_has_records(seal)
                ) AS epochs
            ) AS epochs) AS epochs GROUP BY run
        ) AS runs
        ORDER BY wanted.device, runs.last
    $sql$, t.seals) USING devices, first_epochs;
END $$;
COMMENT ON FUNCTION bulla.prove_runs IS
    'for each run of epochs that one incarnation wrote: where its epochs start, and its last seal';
