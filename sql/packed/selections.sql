-- Cutting some columns out of columnar packs: see docs/spec/columnar.md. A pack starts with an index
-- of its blocks' offsets and of their Merkle tree, so this takes no hashing and no C. A pack that is
-- damaged gives wrong bytes and no error, so that the reader can name its epoch.

CREATE FUNCTION bulla.plan_selection(blocks integer[], columns integer, OUT index_size integer,
                                     OUT expression text)
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    offset_at constant text := '(get_byte(index, %s) + get_byte(index, %s) * 256'
        ' + get_byte(index, %s) * 65536 + get_byte(index, %s) %% 64 * 16777216)';
    count integer := columns + 1;
    known boolean[] := array_fill(false, ARRAY[count + 1], ARRAY[0]);
    start text;
    edge text;
    siblings text := $sql$''::bytea$sql$;
BEGIN
    expression := $sql$'\x00'::bytea$sql$;
    -- Blocks that are neighbours are read as one range.
    FOR i IN 0 .. count LOOP
        known[i] := i < count AND i = ANY (blocks);
        CONTINUE WHEN known[i] = (start IS NOT NULL);
        edge := format(offset_at, 4 * i + 1, 4 * i + 2, 4 * i + 3, 4 * i + 4);
        IF known[i] THEN
            start := edge;
        ELSE
            expression := format('%s || substr(pack, %s + 1, greatest(%s - %2$s, 0))',
                                 expression, start, edge);
            start := NULL;
        END IF;
    END LOOP;
    index_size := 1 + 4 * (count + 1);
    WHILE count > 1 LOOP
        FOR i IN 0 .. count - 1 BY 2 LOOP
            IF i + 1 < count AND known[i] <> known[i + 1] THEN
                siblings := format('%s || substr(index, %s, 32)', siblings,
                                   index_size + 32 * (i + known[i]::integer) + 1);
            END IF;
            known[i / 2] := known[i] OR (i + 1 < count AND known[i + 1]);
        END LOOP;
        index_size := index_size + 32 * count;
        count := (count + 1) / 2;
    END LOOP;
    expression := format('%s || (%s)', expression, siblings);
END $$;
COMMENT ON FUNCTION bulla.plan_selection IS
    'internal: for an epoch of so many payload columns, the selection of these blocks as an '
    'expression of pack and of index, which is at least the pack''s first index_size bytes';

CREATE FUNCTION bulla.prove_blocks(table_name text, leaves bigint[], blocks integer[],
                                   column_counts integer[])
RETURNS TABLE (id bigint, seal bytea, pack bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET work_mem = '32MB' AS $$
DECLARE
    t record := bulla.find_table(table_name);
    columns integer;
    plan record;
    cases text := 'WHEN bulla.seal_signing(seal) <> 8 THEN pack';
    index_size integer := 0;
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT e.* FROM bulla.scatter(table_name, 'prove_blocks', leaves,
                                                   jsonb_build_array(blocks, column_counts)) answer,
            json_to_recordset(answer) AS e (id bigint, seal bytea, pack bytea);
        RETURN;
    ELSIF t.packs IS NULL THEN
        RETURN QUERY SELECT * FROM bulla.prove_epochs(table_name, leaves);
        RETURN;
    END IF;
    FOREACH columns IN ARRAY column_counts LOOP
        CONTINUE WHEN (columns BETWEEN 0 AND 250) IS NOT TRUE;
        plan := bulla.plan_selection(blocks, columns);
        cases := format('%s WHEN get_byte(seal, 2) = %s AND length(index) >= %s THEN %s',
                        cases, columns, plan.index_size, plan.expression);
        index_size := greatest(index_size, plan.index_size);
    END LOOP;
    RETURN QUERY EXECUTE format($sql$
        SELECT leaf, seal, coalesce(CASE WHEN length(seal) < 3 THEN pack %s ELSE pack END, '')
        FROM unnest($1) leaf
        LEFT JOIN LATERAL (
            SELECT seal FROM %s WHERE device = bulla.node_device(leaf)
                                  AND epoch = bulla.node_epoch(leaf) OFFSET 0) s ON true
        LEFT JOIN LATERAL (
            SELECT pack, substr(pack, 1, $2) AS index FROM %s WHERE id = leaf OFFSET 0) p ON true
    $sql$, cases, t.seals, t.packs) USING leaves, index_size;
END $$;
COMMENT ON FUNCTION bulla.prove_blocks IS
    'as bulla.prove_epochs, but of each columnar epoch with one of these counts of payload columns '
    'only these blocks, and the hashes that prove them; block 0 has the times';
