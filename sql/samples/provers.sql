-- A record's level follows from its device, epoch and sequence number, and a sample is the records
-- of certain levels. So a reader knows which records belong to it, and the server has no choice.
-- For each epoch, the server returns those records and the hashes that stand for the rest.

CREATE FUNCTION bulla.prove_sample(table_name text, leaves bigint[], percent float8, seed bigint,
                                   round integer)
RETURNS TABLE (id bigint, seal bytea, pack bytea, proof bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT e.* FROM bulla.scatter(table_name, 'prove_sample', leaves,
                                                   jsonb_build_array(percent, seed, round)) answer,
            json_to_recordset(answer) AS e (id bigint, seal bytea, pack bytea, proof bytea)
        ORDER BY e.id;
        RETURN;
    END IF;
    -- A few leaves at a time, since whole epochs are far larger than what is returned of them.
    FOR place IN 1 .. cardinality(leaves) BY 64 LOOP
        RETURN QUERY
        SELECT e.id, e.seal, d.pack, d.proof
        FROM bulla.prove_epochs(table_name, leaves[place : place + 63]) e
        LEFT JOIN LATERAL (SELECT k.digests FROM bulla_data.levels k
                           WHERE k.table_id = t.id AND k.id = e.id LIMIT 1) l ON true
        -- A damaged seal is passed on undrawn, for the driver to name.
        CROSS JOIN LATERAL (
            SELECT CASE WHEN length(e.seal) = bulla.seal_size() THEN e.seal END) whole(seal)
        LEFT JOIN LATERAL bulla.draw_sample(whole.seal, bulla.single_records(whole.seal, e.pack),
                                            coalesce(l.digests, ''), percent, seed, round) d ON true;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.prove_sample IS
    'internal: the seal, the sampled records and the proof of each leaf';

CREATE FUNCTION bulla.sample(table_name text, percent float8, seed bigint DEFAULT 0,
                             since timestamptz DEFAULT '-infinity',
                             until timestamptz DEFAULT 'infinity')
RETURNS TABLE (device text, epoch bigint, round integer, seal bytea, pack bytea, proof bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    leaves bigint[] := ARRAY(
        SELECT n.id
        FROM bulla.prove_heads(table_name) h, bulla.kept_ids(table_name, h.device, h.epochs) k,
             bulla.prove_nodes(table_name, k.roots, since, until, '0') n
        WHERE bulla.node_height(n.id) = 0 AND n.rows > 0
          AND n.max_time >= since AND n.min_time <= until
        ORDER BY n.id);
    highest integer := (SELECT coalesce(max(l.round), 0) FROM bulla_data.levels l
                        WHERE l.table_id = t.id AND l.id = ANY (leaves));
BEGIN
    RETURN QUERY
    SELECT r.name::text COLLATE "default", bulla.node_epoch(s.id), highest, s.seal, s.pack, s.proof
    FROM bulla.prove_sample(table_name, leaves, percent, seed, highest) s
    JOIN bulla_data.roster r ON r.table_id = t.id AND r.device = bulla.node_device(s.id)
    ORDER BY s.id;
END $$;
COMMENT ON FUNCTION bulla.sample IS 'a sample of the epochs that touch a window, with its proofs';

CREATE FUNCTION bulla.leaf_of_record(table_name text, device_name text, seq bigint) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    number integer := (SELECT h.device FROM bulla.prove_heads(table_name, ARRAY[device_name]) h);
    leaf bigint;
BEGIN
    EXECUTE format($sql$
        SELECT id FROM %s WHERE id >= bulla.node_id($1, 0, 0) AND id < bulla.node_id($1 + 1, 0, 0)
        AND bulla.node_height(id) = 0 AND $2 >= first_seq AND $2 < first_seq + rows
    $sql$, t.nodes) INTO leaf USING number, seq;
    IF (SELECT r.excluded_epochs @> bulla.node_epoch(leaf) FROM bulla_data.roster r
        WHERE r.table_id = t.id AND r.device = number) THEN
        RETURN NULL;
    END IF;
    RETURN leaf;
END $$;
COMMENT ON FUNCTION bulla.leaf_of_record IS
    'internal: the leaf that holds a record, unless it is excluded';

CREATE FUNCTION bulla.record_level(table_name text, device_name text, seq bigint) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    leaf bigint := bulla.leaf_of_record(table_name, device_name, seq);
BEGIN
    RETURN (SELECT bulla.seal_level(s.seal, seq) FROM bulla.prove_seals(table_name, ARRAY[leaf]) s
            WHERE leaf IS NOT NULL);
END $$;
COMMENT ON FUNCTION bulla.record_level IS 'a sealed record''s sample level, from 0 to 16';

CREATE FUNCTION bulla.prove_block(table_name text, device_name text, seq bigint)
RETURNS TABLE (percent float8, round integer, seal bytea, pack bytea, proof bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    leaf bigint := bulla.leaf_of_record(table_name, device_name, seq);
BEGIN
    -- A level is the one bit of its own rate, and the last is all that its round keeps.
    round := bulla.record_level(table_name, device_name, seq);
    percent := 100 / 2 ^ (round + 1);
    IF round = 16 OR NOT (SELECT bulla.signs_levels(k.signing) FROM bulla_data.tables k
                          WHERE k.id = t.id) THEN
        percent := 100;
    END IF;
    RETURN QUERY SELECT percent, round, s.seal, s.pack, s.proof
                 FROM bulla.prove_sample(table_name, ARRAY[leaf], percent, 0, round) s;
END $$;
COMMENT ON FUNCTION bulla.prove_block IS
    'a sample of one epoch that holds this record: under GSC, the block of its level';
