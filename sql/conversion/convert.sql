-- Packing a table that has rows. Readers and writers go on using the rows while copies of the epochs
-- are packed, some in each transaction. bulla.finish_packing then holds writers up for the last few,
-- and turns the table over to the packs. No signed byte changes. Like all that reads a table of rows,
-- this needs the C functions, which sql/packed does not.

-- A device's epochs are packed in order, so its last pack shows how far the work has come.
CREATE FUNCTION bulla.unpacked_leaves(table_name text, first_device integer, most_rows bigint)
RETURNS TABLE (id bigint, cost bigint)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    leaves refcursor;
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT l.* FROM bulla.ask_shards(
                t.id, 'unpacked_leaves', ARRAY(SELECT generate_series(0, t.shards - 1)),
                array_fill(jsonb_build_array(table_name, first_device, most_rows), ARRAY[t.shards])
            ) answer, json_to_recordset(answer) AS l (id bigint, cost bigint);
        RETURN;
    ELSIF t.packs IS NOT NULL THEN
        RETURN;
    END IF;
    OPEN leaves NO SCROLL FOR EXECUTE format($sql$
        SELECT n.id, n.rows + 16  -- for the epoch itself
        FROM (SELECT device, name FROM bulla_data.roster
              WHERE table_id = $1 AND device >= $2 ORDER BY device) r, LATERAL (
            SELECT id, rows FROM %1$s n
            WHERE id < bulla.node_id(r.device + 1, 0, 0) AND id >= greatest(
                bulla.node_id(r.device, 0, 0),
                (SELECT max(id) + 1 FROM bulla_data.packs_%3$s
                 WHERE id < bulla.node_id(r.device + 1, 0, 0)))
              AND bulla.node_height(id) = 0 AND (
                  SELECT true FROM %2$s WHERE device = r.name AND seq >= n.first_seq
                                          AND seq < n.first_seq + n.rows LIMIT 1)
            ORDER BY id OFFSET 0) n
    $sql$, t.nodes, t.records, t.id) USING t.id, first_device;
    WHILE most_rows > 0 LOOP
        FETCH leaves INTO id, cost;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
        most_rows := most_rows - cost;
    END LOOP;
    CLOSE leaves;
END $$;
COMMENT ON FUNCTION bulla.unpacked_leaves IS
    'internal: the next leaves that have rows and no pack, from a device on, until their costs in '
    'rows reach a limit on each shard';

CREATE FUNCTION bulla.start_packing(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), -3);
    PERFORM bulla.create_packs(table_name);
    PERFORM bulla.tell_shards(table_name, 'start_packing', '[]');
END $$;
COMMENT ON FUNCTION bulla.start_packing IS 'internal: makes room for packs, here and on any shards';

CREATE FUNCTION bulla.pack_leaves(table_name text, leaves bigint[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        PERFORM bulla.tell_shard(t.id, shard, 'pack_leaves',
                                 jsonb_build_array(table_name, array_agg(id)))
        FROM unnest(leaves) id, bulla.shard_of(t.id, bulla.node_device(id)) shard GROUP BY shard;
        RETURN;
    END IF;
    -- Whoever deletes epochs must either see their packs, or have finished before they are read.
    EXECUTE format('LOCK bulla_data.packs_%s IN SHARE ROW EXCLUSIVE MODE', t.id);
    EXECUTE format($sql$
        INSERT INTO bulla_data.packs_%1$s
        SELECT n.id, n.first_seq,
               bulla.check_pack((SELECT seal FROM %3$s WHERE device = r.device
                                 AND epoch = bulla.node_epoch(n.id))
                                || n.node || n.summary || n.filter, p.pack),
               bulla.shorten_pack(p.pack)
        FROM %4$s n, LATERAL (
            SELECT device, name FROM bulla_data.roster
            WHERE table_id = $2 AND device = bulla.node_device(n.id) OFFSET 0
        ) r, LATERAL (
            SELECT bulla.pack(seq, "time", payload) FROM (
                SELECT seq, "time", payload FROM %2$s
                WHERE device = r.name AND seq >= n.first_seq AND seq < n.first_seq + n.rows
                ORDER BY seq) records
        ) p
        WHERE n.id = ANY ($1) AND p.pack <> ''
        ON CONFLICT DO NOTHING
    $sql$, t.id, t.records, t.seals, t.nodes) USING leaves, t.id;
END $$;
COMMENT ON FUNCTION bulla.pack_leaves IS
    'internal: stores packs of these epochs'' rows, or raises if those are not as sealed';

CREATE FUNCTION bulla.partly_packed_device(table_name text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    device_name text;
BEGIN
    EXECUTE format($sql$
        SELECT r.name FROM bulla_data.roster r
        LEFT JOIN (SELECT bulla.node_device(id) AS device,
                          range_agg(int8range(first_seq, first_seq + rows)) AS seqs
                   FROM bulla_data.packs_%s GROUP BY 1) p USING (device),
             unnest(int8multirange(int8range(0, 1::bigint << 62)) - coalesce(p.seqs, '{}')) hole
        WHERE r.table_id = $1 AND (
            SELECT true FROM %s WHERE device = r.name AND seq >= lower(hole) AND seq < upper(hole)
            ORDER BY seq LIMIT 1)
        LIMIT 1
    $sql$, t.id, t.records) INTO device_name USING t.id;
    RETURN device_name;
END $$;
COMMENT ON FUNCTION bulla.partly_packed_device IS
    'internal: the name of a device that has a row that is in no pack, or NULL';

-- The rows are about to go, so none may be left out: such as those whose leaf has been damaged.
CREATE FUNCTION bulla.pack_rest(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    passed bigint[];
    device_name text;
BEGIN
    PERFORM bulla.pack_leaves(table_name, ARRAY(
        SELECT id FROM bulla.unpacked_leaves(table_name, 0, 1::bigint << 62)));
    IF bulla.partly_packed_device(table_name) IS NULL THEN
        RETURN;
    END IF;
    -- An epoch that was lost when its turn came may have been restored since.
    EXECUTE format($sql$
        SELECT ARRAY(SELECT id FROM %s n WHERE bulla.node_height(id) = 0 AND rows > 0
                     AND NOT EXISTS (SELECT FROM bulla_data.packs_%s p WHERE p.id = n.id))
    $sql$, t.nodes, t.id) INTO passed;
    PERFORM bulla.pack_leaves(table_name, passed);
    device_name := bulla.partly_packed_device(table_name);
    IF device_name IS NOT NULL THEN
        RAISE check_violation
        USING MESSAGE = format('device "%s" has records that are in no epoch', device_name);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.pack_rest IS
    'internal: packs every epoch that has rows and no pack, and raises if a row is left over';

CREATE FUNCTION bulla.finish_packing(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.packs IS NOT NULL THEN
        RETURN;
    END IF;
    -- In the order in which writers take them: first gateways' lock, and then the devices.
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    PERFORM FROM bulla_data.roster r WHERE r.table_id = t.id ORDER BY r.device FOR NO KEY UPDATE;
    -- A writer with an older snapshot must fail, and not go on writing rows.
    UPDATE bulla_data.roster r SET table_id = r.table_id WHERE r.table_id = t.id;
    IF t.shards > 0 THEN
        PERFORM bulla.tell_shards(table_name, 'finish_packing', '[]');
    ELSE
        PERFORM bulla.pack_rest(table_name);
    END IF;
    PERFORM bulla.set_packed(table_name);
END $$;
COMMENT ON FUNCTION bulla.finish_packing IS
    'internal: packs the rest of a table while its writers wait, and turns it over to the packs';

CREATE FUNCTION bulla.drop_packed_rows(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.packs IS NOT NULL THEN
        -- Readers lock the manifest before they take their snapshot, on standbys too.
        LOCK bulla_data.manifest;
        PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
        EXECUTE format('TRUNCATE %s', t.records);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.drop_packed_rows IS
    'internal: returns the disk of the rows that a packed table once had';
