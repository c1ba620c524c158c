
-- The manifest says what is excluded. These functions only let the server follow suit.

CREATE FUNCTION bulla.exclude(table_name text, devices integer[], firsts bigint[], ends bigint[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    UPDATE bulla_data.roster r SET excluded_epochs = r.excluded_epochs + gaps.epochs
    FROM (SELECT device, range_agg(int8range(first, "end")) AS epochs
          FROM unnest(devices, firsts, ends) AS gap(device, first, "end") GROUP BY 1) gaps
    WHERE r.table_id = t.id AND r.device = gaps.device;
    DELETE FROM bulla_data.levels l USING unnest(devices, firsts, ends) AS gap(device, first, "end")
    WHERE l.table_id = t.id AND l.id >= bulla.node_id(gap.device, gap.first, 0)
      AND l.id < bulla.node_id(gap.device, gap."end", 0);
END $$;
COMMENT ON FUNCTION bulla.exclude IS
    'notes ranges of epochs, their ends not included, that provers and budgets are to leave out';

-- An entry of no epoch, with more than the budget at the level below a round, holds its period at
-- that round or above for every writer, and counts for nothing there.
CREATE FUNCTION bulla.hold_rounds(table_name text, periods bigint[], rounds integer[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    DELETE FROM bulla_data.levels l WHERE l.table_id = t.id AND l.id < 0;
    INSERT INTO bulla_data.levels (table_id, id, period, first_seq, rows, round, counts, digests)
    SELECT t.id, -held.place, held.period, 0, 0, held.round,
           ARRAY(SELECT CASE level WHEN held.round - 1 THEN k.budget + 1 ELSE 0 END
                 FROM generate_series(0, 16) level ORDER BY level), ''
    FROM unnest(periods, rounds) WITH ORDINALITY AS held(period, round, place), bulla_data.tables k
    WHERE k.id = t.id;
END $$;
COMMENT ON FUNCTION bulla.hold_rounds IS
    'sets the least rounds of the periods that excluded epochs had helped to thin';

-- A shard commits before its coordinator, so it hears of an exclusion only now that it is signed.
CREATE FUNCTION bulla.delete_excluded(table_name text, devices integer[], firsts bigint[],
                                      ends bigint[], first_seqs bigint[], end_seqs bigint[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    part record;
BEGIN
    FOR part IN
        SELECT r.shard, array_agg(g.device) AS devices, array_agg(g.first) AS firsts,
               array_agg(g."end") AS ends, array_agg(g.first_seq) AS first_seqs,
               array_agg(g.end_seq) AS end_seqs
        FROM unnest(devices, firsts, ends, first_seqs, end_seqs)
             AS g(device, first, "end", first_seq, end_seq)
        JOIN bulla_data.roster r ON r.table_id = t.id AND r.device = g.device
        WHERE r.excluded_epochs @> int8range(g.first, g."end") GROUP BY 1 ORDER BY 1
    LOOP
        IF t.shards > 0 THEN
            PERFORM bulla.tell_shard(t.id, part.shard, 'delete_epochs', jsonb_build_array(
                table_name, part.devices, part.firsts, part.ends, part.first_seqs, part.end_seqs));
        ELSE
            PERFORM bulla.delete_epochs(table_name, part.devices, part.firsts, part.ends,
                                        part.first_seqs, part.end_seqs);
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.delete_excluded IS
    'bulla.delete_epochs, here or on the shards, for those ranges that bulla.exclude has noted';

CREATE FUNCTION bulla.delete_epochs(table_name text, devices integer[], firsts bigint[],
                                    ends bigint[], first_seqs bigint[], end_seqs bigint[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    gap record;
    upto bigint;
    -- Whether a node's parent lies in the gap too. The others are needed to prove what is kept.
    buried constant text := $sql$
        id >= bulla.node_id($1, $2, 0) AND id < bulla.node_id($1, $3, 0)
        AND int8range($2, $3) @> bulla.node_epochs((id | (64::bigint << (id & 63)::integer)) + 1)
    $sql$;
BEGIN
    FOR gap IN
        SELECT g.*, r.name
        FROM unnest(devices, firsts, ends, first_seqs, end_seqs)
             AS g(device, first, "end", first_seq, end_seq)
        JOIN bulla_data.roster r ON r.table_id = t.id AND r.device = g.device
        ORDER BY g.device, g.first
    LOOP
        EXECUTE format('DELETE FROM %s WHERE device = $1 AND seq >= $2 AND seq < $3', t.records)
        USING gap.name, gap.first_seq, gap.end_seq;
        -- The newest seal stays, with the path to it.
        SELECT least(gap."end", h.epochs - 1) INTO upto
        FROM bulla.prove_heads(table_name, ARRAY[gap.name]) h;
        CONTINUE WHEN upto <= gap.first;
        EXECUTE format('DELETE FROM %s WHERE device = $1 AND epoch >= $2 AND epoch < $3', t.seals)
        USING gap.device, gap.first, upto;
        IF to_regclass('bulla_data.path_proofs') IS NOT NULL THEN
            DELETE FROM bulla_data.path_proofs p WHERE p.table_id = t.id AND p.device = gap.device
            AND p.epoch >= gap.first AND p.epoch < upto;
        END IF;
        -- A reader's pin may end inside the gap. Unless it pins nothing else, it needs the hashes.
        EXECUTE format(CASE gap.first WHEN 0 THEN 'DELETE FROM %s WHERE %s' ELSE
                       $sql$UPDATE %s SET summary = '', filter = ''
                            WHERE %s AND summary || filter <> ''$sql$ END, t.nodes, buried)
        USING gap.device, gap.first, upto;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.delete_epochs IS
    'deletes the records of ranges of epochs, and all else of them that no proof needs';

CREATE FUNCTION bulla.lingering(table_name text, devices integer[], first_seqs bigint[],
                                end_seqs bigint[])
RETURNS TABLE (name text, first_seq bigint, end_seq bigint)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT l.* FROM (
            SELECT array_agg(shard) AS shards, array_agg(arguments) AS arguments FROM (
                SELECT shard, jsonb_build_array(table_name, array_agg(gap.device),
                                                array_agg(gap.first), array_agg(gap."end")) AS arguments
                FROM unnest(devices, first_seqs, end_seqs) AS gap(device, first, "end"),
                     bulla.shard_of(t.id, gap.device) shard GROUP BY shard) each) calls,
            bulla.ask_shards(t.id, 'lingering', calls.shards, calls.arguments) answer,
            json_to_recordset(answer) AS l (name text, first_seq bigint, end_seq bigint);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format($sql$
        SELECT r.name, gap.first_seq, gap.end_seq
        FROM unnest($2, $3, $4) AS gap(device, first_seq, end_seq)
        JOIN bulla_data.roster r ON r.table_id = $1 AND r.device = gap.device,
        LATERAL (SELECT FROM %s WHERE device = r.name AND seq >= gap.first_seq
                 AND seq < gap.end_seq LIMIT 1) stored
    $sql$, t.records) USING t.id, devices, first_seqs, end_seqs;
END $$;
COMMENT ON FUNCTION bulla.lingering IS 'those of some ranges of sequence numbers that have records';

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
            SELECT seal FROM %s WHERE device = leaf >> 38 AND epoch = (leaf >> 6) & 4294967295
            OFFSET 0) s
    $sql$, t.seals) USING leaves;
END $$;
COMMENT ON FUNCTION bulla.prove_seals IS 'the seal of each leaf';
