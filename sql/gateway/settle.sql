-- A pending epoch is whole once its seal, its nodes and every record up to its end are in. It then
-- moves into the table, through bulla.accept. Each try is a subtransaction, so that one device's
-- junk does not undo the others' epochs.

CREATE FUNCTION bulla.bundle_parts(epoch bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN 1 + bit_count((epoch # (epoch + 1))::bit(64));
COMMENT ON FUNCTION bulla.bundle_parts IS
    'internal: counts the seal, the leaf, and a node for each trailing one bit of the epoch';

CREATE FUNCTION bulla.settle(table_name text, devices integer[], epochs bigint[])
RETURNS TABLE (device integer, seal bytea, refusal text)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    move text;
    next_epoch bigint;
    signer record;
    sealed record;
    bundle bytea;
BEGIN
    SELECT format($sql$
        WITH moved AS (DELETE FROM bulla_data.pending_records
                       WHERE table_id = $1 AND device = $2 AND seq < $5 RETURNING seq, body)
        INSERT INTO %s (device, seq, "time", payload%s)
        SELECT $3, seq, bulla.body_time(body), bulla.body_payload(body)%s FROM moved WHERE seq >= $4
    $sql$, t.records, string_agg(format(', %I', d.column_name), ''), string_agg(format(
        ', coalesce(bulla.body_term(body, %1$s, 3), bulla.body_term(body, %1$s, 1),
                    bulla.body_term(body, %1$s, 2),
                    bulla.elgamal_expand(bulla.body_term(body, %1$s, 4)))', d.term), ''))
    INTO move FROM bulla.device_terms(table_name) d;

    FOR device, next_epoch IN SELECT * FROM unnest(devices, epochs) ORDER BY 1 LOOP
        SELECT r.name, p.next_seq INTO signer
        FROM bulla_data.roster r JOIN bulla_data.pending p USING (table_id, device)
        WHERE r.table_id = t.id AND r.device = settle.device;
        refusal := NULL;
        WHILE refusal IS NULL LOOP
            SELECT string_agg(p.body, '' ORDER BY p.place) INTO bundle
            FROM bulla_data.pending_parts p
            WHERE p.table_id = t.id AND p.device = settle.device AND p.epoch = next_epoch
            HAVING count(*) = bulla.bundle_parts(next_epoch);
            EXIT WHEN NOT FOUND;
            SELECT s.first_seq, s.first_seq + s.rows AS end_seq, s.seal INTO sealed
            FROM bulla.read_seal(bundle) s;
            EXIT WHEN sealed.end_seq > signer.next_seq;
            seal := sealed.seal;
            BEGIN
                EXECUTE move USING t.id, device, signer.name, sealed.first_seq, sealed.end_seq;
                PERFORM bulla.accept(table_name, signer.name, ARRAY[bundle]);
                DELETE FROM bulla_data.pending_parts p
                WHERE p.table_id = t.id AND p.device = settle.device AND p.epoch <= next_epoch;
                next_epoch := next_epoch + 1;
            EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                -- Which frame is junk is unknown. The rest stay, so that the good ones add up over
                -- a lossy link, and the seal's return starts the next attempt.
                refusal := SQLERRM;
                DELETE FROM bulla_data.pending_parts p WHERE p.table_id = t.id
                AND p.device = settle.device AND p.epoch = next_epoch AND p.place = 0;
            END;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.settle IS
    'internal: moves whole pending epochs of devices, from the given ones on, into their table; '
    'returns each seal tried, with the reason if it was refused';
