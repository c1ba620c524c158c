-- What gateways keep. Nothing unsealed can be authenticated, so it waits here, where a later frame
-- displaces an earlier one, until its epoch's seal decides.
--
-- A row of pending_records is one record, or a run: consecutive records as a batch had them. A run's
-- seq is the negative of the number after its last. A gateway stores one only at next_seq, so runs
-- never overlap, and a record with a row of its own came later than the run that has its place.

CREATE FUNCTION bulla.take_pending(table_id integer, device integer, first_seq bigint,
                                   end_seq bigint) RETURNS TABLE (seq bigint, body bytea)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    WITH taken AS (
        DELETE FROM bulla_data.pending_records p
        WHERE p.table_id = $1 AND p.device = $2 AND p.seq >= -end_seq AND p.seq < end_seq
        RETURNING p.seq, p.body
    ), runs AS (
        SELECT t.body FROM taken t WHERE t.seq < 0
        UNION ALL
        -- It stays, and may start before the end.
        (SELECT p.body FROM bulla_data.pending_records p
         WHERE p.table_id = $1 AND p.device = $2 AND p.seq < -end_seq ORDER BY p.seq DESC LIMIT 1)
    )
    SELECT r.seq, r.body FROM runs, bulla.read_run(runs.body) r
    WHERE r.seq >= first_seq AND r.seq < end_seq AND r.seq NOT IN (SELECT t.seq FROM taken t)
    UNION ALL
    SELECT t.seq, t.body FROM taken t WHERE t.seq >= first_seq;
END $$;
COMMENT ON FUNCTION bulla.take_pending IS
    'internal: drops a device''s pending records before an end, and returns those from first_seq on';

CREATE FUNCTION bulla.forget_pending(table_id integer, device integer) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM bulla_data.pending_records p WHERE (p.table_id, p.device) = ($1, $2);
    DELETE FROM bulla_data.pending_parts p WHERE (p.table_id, p.device) = ($1, $2);
    DELETE FROM bulla_data.pending p WHERE (p.table_id, p.device) = ($1, $2);
END $$;
COMMENT ON FUNCTION bulla.forget_pending IS
    'internal: drops all that is unsealed of a device, which resends';

CREATE FUNCTION bulla.sweep_pending() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.forget_pending(p.table_id, p.device) FROM bulla_data.pending p
    WHERE NOT EXISTS (SELECT FROM bulla_data.roster r WHERE r.table_id = p.table_id
                      AND r.device = p.device AND r.public_key = p.public_key)
      AND bulla.may_write(p.table_id) IS NOT FALSE;
    DELETE FROM bulla_data.rounds WHERE table_id NOT IN (SELECT id FROM bulla_data.tables);
END $$;
COMMENT ON FUNCTION bulla.sweep_pending IS
    'internal: drops what no seal can take any more: that of retired devices and dropped tables';

CREATE FUNCTION bulla.pending_bytes(table_id integer, device integer) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(sum(length(body) + 64), 0) FROM (
        SELECT body FROM bulla_data.pending_records p WHERE (p.table_id, p.device) = ($1, $2)
        UNION ALL
        SELECT body FROM bulla_data.pending_parts p WHERE (p.table_id, p.device) = ($1, $2)) p);
END $$;
COMMENT ON FUNCTION bulla.pending_bytes IS
    'internal: the size of a device''s pending frames, plus 64 for each';

CREATE FUNCTION bulla.pending_state(table_name text, devices integer[], everyone boolean)
RETURNS TABLE (device integer, public_key bytea, head bytea, next_seq bigint, charged bigint,
               ahead bigint[], sealing boolean)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    -- No server would see a deadlock that runs through two shards.
    IF everyone OR t.shards > 0 THEN
        PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(bulla.table_lock_key(), t.id);
        PERFORM pg_advisory_xact_lock(key, t.id)
        FROM (SELECT DISTINCT bulla.device_lock_key(d) AS key FROM unnest(devices) d ORDER BY 1) keys;
    END IF;
    IF everyone THEN
        devices := devices || ARRAY(SELECT p.device FROM bulla_data.pending p WHERE table_id = t.id);
    END IF;
    PERFORM bulla.forget_pending(t.id, p.device)
    FROM bulla_data.pending p
    WHERE p.table_id = t.id AND p.device = ANY (devices) AND p.public_key IS DISTINCT FROM (
        SELECT r.public_key FROM bulla_data.roster r WHERE r.table_id = t.id AND r.device = p.device);
    RETURN QUERY EXECUTE format($sql$
        SELECT r.device, r.public_key, s.seal, coalesce(p.next_seq, 0), coalesce(p.charged, 0),
               ARRAY(SELECT seq FROM bulla_data.pending_records
                     WHERE table_id = $1 AND device = r.device AND seq >= p.next_seq),
               (SELECT true FROM bulla_data.pending_parts WHERE table_id = $1 AND device = r.device
                AND epoch = coalesce(s.epoch + 1, 0) AND place = 0) IS NOT NULL
        FROM bulla_data.roster r
        LEFT JOIN LATERAL (SELECT * FROM bulla_data.pending
                           WHERE table_id = $1 AND device = r.device LIMIT 1) p ON true
        LEFT JOIN %s
        WHERE r.table_id = $1 AND r.device = ANY ($2)
    $sql$, CASE t.shards WHEN 0 THEN format($sql$
        LATERAL (SELECT * FROM %s WHERE device = r.device ORDER BY epoch DESC LIMIT 1) s ON true
    $sql$, t.seals) ELSE $sql$
        (SELECT device, epochs - 1 AS epoch, seal FROM bulla.prove_heads($3, ARRAY(
            SELECT name FROM bulla_data.roster WHERE table_id = $1 AND device = ANY ($2)))
        ) s ON s.device = r.device
    $sql$ END) USING t.id, devices, table_name;
END $$;
COMMENT ON FUNCTION bulla.pending_state IS
    'internal: keeps other gateways from devices until the transaction ends, and says how far they '
    'are: the last seal, the records held past a gap, and whether the next seal is in; everyone '
    'adds all the devices that a gateway has heard';
