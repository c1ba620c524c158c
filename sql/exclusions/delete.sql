-- Freeing the space of excluded epochs. Their records and seals go. The nodes at the top of a gap
-- stay whole, since proofs of the other epochs pass through them, and those below are emptied or
-- deleted.

-- The manifest says what is excluded. These functions only let the server follow suit.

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
    'internal: bulla.delete_epochs, here or on the shards, for those ranges that bulla.exclude has '
    'noted';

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
        AND int8range($2, $3) @> bulla.node_epochs(bulla.node_parent(id))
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
        -- A table that is being packed has both.
        IF to_regclass('bulla_data.packs_' || t.id) IS NOT NULL THEN
            EXECUTE format('DELETE FROM bulla_data.packs_%s WHERE id >= $1 AND id < $2', t.id)
            USING bulla.node_id(gap.device, gap.first, 0), bulla.node_id(gap.device, gap."end", 0);
        END IF;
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
    'internal: deletes the records of ranges of epochs, and all else of them that no proof needs';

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
    ELSIF t.packs IS NOT NULL THEN
        RETURN QUERY SELECT p.name, lower(stored), upper(stored)
        FROM (SELECT gap.device, range_agg(int8range(gap.first, gap."end")) AS seqs
              FROM unnest(devices, first_seqs, end_seqs) AS gap(device, first, "end") GROUP BY 1) asked
        JOIN bulla.packed_seqs(table_name) p USING (device), unnest(asked.seqs * p.seqs) stored;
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
COMMENT ON FUNCTION bulla.lingering IS
    'internal: those of some ranges of sequence numbers that have records; of a packed table, '
    'just the parts that have';
