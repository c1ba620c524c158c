-- A budget limits how many records of each period are stored. At round R, a period keeps the
-- records of level R and above, and its round is the least that fits the budget. That follows from
-- the sealed counts alone, so readers work it out too. bulla.accept notes each epoch in
-- bulla_data.levels, unchecked. bulla.apply_budget then raises the rounds, deletes what falls below
-- them, and checks the rest against the signed digests of the levels.

CREATE FUNCTION bulla.budget_round(counts bigint[], budget bigint) RETURNS integer
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (SELECT min(round) FROM generate_series(0, 17) round
        WHERE (SELECT coalesce(sum(n), 0) FROM unnest(counts[round + 1:]) n) <= budget);
COMMENT ON FUNCTION bulla.budget_round IS
    'internal: the least round that keeps these records within a budget';

CREATE FUNCTION bulla.signed_counts(table_name text, period bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN ARRAY(
        WITH epochs AS MATERIALIZED (
            SELECT l.counts FROM bulla_data.levels l
            WHERE l.table_id = t.id AND l.period = signed_counts.period)
        SELECT (SELECT coalesce(sum(counts[level]), 0)::bigint FROM epochs)
        FROM generate_series(1, 17) level ORDER BY level);
END $$;
COMMENT ON FUNCTION bulla.signed_counts IS
    'internal: how many records of a period are sealed at each level, kept or not';

CREATE FUNCTION bulla.note_levels(table_id integer, bundles bytea[]) RETURNS bytea[]
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
    bundle bytea;
    digests bytea;
    plain bytea[] := '{}';
    hash_of_levels constant bytea := '\x11';  -- the prefix that keeps it apart from other hashes
BEGIN
    SELECT k.signing, k.epoch_length INTO t FROM bulla_data.tables k WHERE k.id = table_id;
    FOREACH bundle IN ARRAY bundles LOOP
        digests := bulla.bundle_digests(bundle);
        -- A salted seal adds 4 to its table's way of signing.
        IF sha256(hash_of_levels || digests) <> bulla.seal_digest(bundle)
           OR bulla.seal_signing(bundle) NOT IN (t.signing, t.signing + 4) THEN
            RAISE check_violation USING
                MESSAGE = 'a seal under a budget must be followed by the digests of its levels';
        END IF;
        bundle := bulla.without_digests(bundle);
        plain := plain || bundle;
        INSERT INTO bulla_data.levels (table_id, id, period, first_seq, rows, counts, digests)
        SELECT table_id, n.id,
               div(since - (since % t.epoch_length + t.epoch_length) % t.epoch_length,
                   t.epoch_length),
               s.first_seq, s.rows, bulla.count_levels(s.seal), digests
        FROM bulla.read_seal(bundle) s, bulla.read_nodes(bundle) n,
             trunc(extract(epoch FROM n.min_time) * 1000000) since
        WHERE bulla.node_height(n.id) = 0 AND s.rows > 0
        ON CONFLICT DO NOTHING;
    END LOOP;
    RETURN plain;
END $$;
COMMENT ON FUNCTION bulla.note_levels IS
    'internal: for bulla.accept: stores the digests that follow each seal, and returns the bundles '
    'without';

CREATE FUNCTION bulla.apply_budget(table_name text) RETURNS TABLE (period bigint, round integer)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    budget bigint := (SELECT k.budget FROM bulla_data.tables k WHERE k.id = t.id);
    unchecked bigint[];
BEGIN
    -- Each writer must count what the one before it committed.
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    FOR period, unchecked IN SELECT l.period, array_agg(l.id) FROM bulla_data.levels l
                             WHERE l.table_id = t.id AND l.round IS NULL GROUP BY 1 ORDER BY 1 LOOP
        round := bulla.budget_round(bulla.signed_counts(table_name, period), budget);
        EXECUTE format($sql$
            WITH raised AS (
                UPDATE bulla_data.levels l SET round = $3
                WHERE table_id = $1 AND period = $2 AND round IS DISTINCT FROM $3
                RETURNING l.*, (SELECT name FROM bulla_data.roster
                                WHERE table_id = $1 AND device = bulla.node_device(l.id)),
                          (SELECT seal FROM %2$s
                           WHERE device = bulla.node_device(l.id) AND epoch = bulla.node_epoch(l.id))
            )
            DELETE FROM %1$s r WHERE ctid = ANY (ARRAY(
                SELECT dropped.ctid FROM raised l, LATERAL (
                    SELECT ctid FROM %1$s r
                    WHERE device = l.name AND seq >= l.first_seq AND seq < l.first_seq + l.rows
                      AND bulla.seal_level(l.seal, seq) < $3
                    OFFSET 0
                ) dropped WHERE $3 > 0))
        $sql$, t.records, t.seals) USING t.id, period, round;
        PERFORM bulla.check_kept(e.seal, e.pack,
                                 (SELECT l.digests FROM bulla_data.levels l
                                  WHERE l.table_id = t.id AND l.id = e.id), round)
        FROM bulla.prove_epochs(table_name, unchecked) e;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.apply_budget IS
    'ends a transaction that accepted epochs under a budget: drops the records below each touched '
    'period''s round, and raises unless all the others are there';
