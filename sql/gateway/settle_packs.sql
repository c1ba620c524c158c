-- Settling the epochs of a packed table. Making a pack means walking over every record, which plain
-- SQL does slowly. So the gateway reads back what is pending, makes and checks the packs itself, and
-- hands them over.

CREATE FUNCTION bulla.whole_epochs(table_name text, devices integer[], epochs bigint[])
RETURNS TABLE (device integer, name text, head bytea, peaks bytea, bundles bytea[], bytes bigint)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN QUERY
    WITH whole AS MATERIALIZED (
        SELECT d.device, d.epoch, w.bundles,
               (SELECT r.name FROM bulla_data.roster r WHERE r.table_id = t.id AND r.device = d.device)
        FROM unnest(devices, epochs) d (device, epoch), LATERAL (
            SELECT array_agg(b.bundle ORDER BY b.epoch) AS bundles FROM (
                SELECT p.epoch, string_agg(p.body, '' ORDER BY p.place) AS bundle,
                       row_number() OVER (ORDER BY p.epoch) AS turn
                FROM bulla_data.pending_parts p
                WHERE p.table_id = t.id AND p.device = d.device AND p.epoch >= d.epoch
                GROUP BY p.epoch HAVING count(*) = bulla.bundle_parts(p.epoch)) b
            WHERE b.epoch = d.epoch + b.turn - 1
              AND bulla.seal_rows(b.bundle) <= (
                  SELECT p.next_seq FROM bulla_data.pending p
                  WHERE p.table_id = t.id AND p.device = d.device) - bulla.seal_first_seq(b.bundle)) w
        WHERE w.bundles IS NOT NULL
    ), tops AS (
        SELECT bulla.node_device(n.id) AS device, string_agg(n.node, '' ORDER BY n.id) AS peaks
        FROM bulla.prove_parts(table_name, ARRAY(
            SELECT unnest(bulla.peak_ids(w.device, w.epoch)) FROM whole w)) n GROUP BY 1
    )
    SELECT w.device, w.name COLLATE "default", h.seal, coalesce(tops.peaks, ''), w.bundles,
           (SELECT coalesce(sum(length(p.body)), 0) FROM bulla_data.pending_records p
            WHERE p.table_id = t.id AND p.device = w.device)
    FROM whole w
    LEFT JOIN bulla.prove_heads(table_name, ARRAY(SELECT whole.name FROM whole)) h USING (device)
    LEFT JOIN tops USING (device) ORDER BY 1;
END $$;
COMMENT ON FUNCTION bulla.whole_epochs IS
    'internal: the bundles of devices'' whole pending epochs from the given ones on, with what they '
    'must continue, and the size of the pending records';

CREATE FUNCTION bulla.pending_bodies(table_id integer, devices integer[])
RETURNS TABLE (device integer, runs bytea, singles bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET work_mem = '32MB'
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- A record's body is its epoch, then the record as a pack has it, and then any terms.
    RETURN QUERY
    SELECT d, (SELECT coalesce(string_agg(body, ''), '') FROM (
                   SELECT p.body FROM bulla_data.pending_records p
                   WHERE p.table_id = $1 AND p.device = d AND p.seq < 0 ORDER BY p.seq DESC) runs),
           (SELECT coalesce(string_agg(substr(body, 5, 20 + bulla.int4_at(body, 20)), ''), '') FROM (
                SELECT p.body FROM bulla_data.pending_records p
                WHERE p.table_id = $1 AND p.device = d AND p.seq >= 0 ORDER BY p.seq) singles)
    FROM unnest(devices) d;
END $$;
COMMENT ON FUNCTION bulla.pending_bodies IS
    'internal: each device''s pending runs, and its other pending records as in a pack, in order';

CREATE FUNCTION bulla.settle_packs(table_name text, device_names text[], bundles bytea[],
                                   packs bytea[]) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    t record := bulla.find_table(table_name);
    done record;
BEGIN
    PERFORM bulla.accept_packs(table_name, device_names, bundles, packs);
    FOR done IN SELECT bulla.node_device(id) AS device, max(bulla.node_epoch(id)) AS epoch,
                       max(first_seq + rows) AS end_seq
                FROM bulla.split_seals(bundles) GROUP BY 1 LOOP
        -- The gateway checked the seals before the device was locked, and the SQL edition cannot
        -- check them again. Those of a key that was replaced meanwhile would be there for good.
        IF (SELECT p.public_key FROM bulla_data.pending p
            WHERE p.table_id = t.id AND p.device = done.device)
           IS DISTINCT FROM (SELECT r.public_key FROM bulla_data.roster r
                             WHERE r.table_id = t.id AND r.device = done.device) THEN
            RAISE check_violation USING MESSAGE = 'the device''s key has been replaced';
        END IF;
        DELETE FROM bulla_data.pending_parts p
        WHERE p.table_id = t.id AND p.device = done.device AND p.epoch <= done.epoch;
        DELETE FROM bulla_data.pending_records p WHERE p.table_id = t.id AND p.device = done.device
        AND p.seq >= -done.end_seq AND p.seq < done.end_seq;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
    RETURN SQLERRM;
END $$;
COMMENT ON FUNCTION bulla.settle_packs IS
    'internal: as bulla.accept_packs, and drops what was pending of those epochs; or else accepts '
    'none, and says why';
