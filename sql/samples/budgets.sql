-- A budget limits how many records of each period are stored. At round R, a period keeps the
-- records of level R and above, and its round is the least that fits the budget. That follows from
-- the sealed counts alone, so readers work it out too. bulla.accept notes each epoch in
-- bulla_data.levels, unchecked. bulla.apply_budget then raises the rounds, deletes what falls below
-- them, and checks the rest against the signed digests of the levels.
--
-- Under a device budget each device also has a round of its own, and counts for at most that budget
-- towards the shared one. The higher of the two applies to it.

CREATE FUNCTION bulla.budget_round(counts bigint[], budget bigint) RETURNS integer
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (SELECT min(round) FROM generate_series(0, 17) round
        WHERE (SELECT coalesce(sum(n), 0) FROM unnest(counts[round + 1:]) n) <= budget);
COMMENT ON FUNCTION bulla.budget_round IS
    'internal: the least round that keeps these records within a budget';

-- The device is NULL for counts that no device budget limits: all, on a table without one.
CREATE FUNCTION bulla.period_counts(table_name text, period bigint)
RETURNS TABLE (device integer, counts bigint[])
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
    capped boolean := (SELECT device_budget IS NOT NULL FROM bulla_data.tables WHERE id = t.id);
BEGIN
    RETURN QUERY
    SELECT sums.device, array_agg(sums.n ORDER BY sums.level) FROM (
        SELECT CASE WHEN capped AND l.id >= 0 THEN bulla.node_device(l.id) END, level,
               sum(l.counts[level])::bigint
        FROM bulla_data.levels l, generate_series(1, 17) level
        WHERE l.table_id = t.id AND l.period = period_counts.period GROUP BY 1, 2
    ) sums (device, level, n) GROUP BY 1;
END $$;
COMMENT ON FUNCTION bulla.period_counts IS
    'internal: how many records of a period are sealed at each level, kept or not';

CREATE FUNCTION bulla.period_rounds(table_name text, period bigint,
                                    OUT shared integer, OUT own jsonb)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    t record;
BEGIN
    SELECT id, budget, device_budget INTO t FROM bulla_data.tables WHERE name = table_name;
    WITH counted AS MATERIALIZED (SELECT * FROM bulla.period_counts(table_name, period))
    SELECT (SELECT min(round) FROM generate_series(0, 17) round WHERE t.budget >= (
                SELECT coalesce(sum(least(kept.n, CASE WHEN device >= 0 THEN t.device_budget END)), 0)
                FROM counted,
                     LATERAL (SELECT coalesce(sum(n), 0) FROM unnest(counts[round + 1:]) n) kept (n))),
           -- A device stays at its epochs' round, even if those that raised it are now excluded.
           (SELECT jsonb_object_agg(device, greatest(bulla.budget_round(counts, t.device_budget),
                                                     reached.round))
            FROM counted JOIN (
                SELECT bulla.node_device(l.id), max(l.round) FROM bulla_data.levels l
                WHERE t.device_budget IS NOT NULL
                  AND l.table_id = t.id AND l.period = period_rounds.period GROUP BY 1
            ) reached (device, round) USING (device))
    INTO shared, own;
END $$;
COMMENT ON FUNCTION bulla.period_rounds IS
    'internal: a period''s shared round and, under a device budget, each device''s own by number';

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
    own jsonb;
    unchecked bigint[];
BEGIN
    -- Each writer must count what the one before it committed.
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    FOR period, unchecked IN SELECT l.period, array_agg(l.id) FROM bulla_data.levels l
                             WHERE l.table_id = t.id AND l.round IS NULL GROUP BY 1 ORDER BY 1 LOOP
        SELECT r.shared, r.own INTO round, own FROM bulla.period_rounds(table_name, period) r;
        EXECUTE format($sql$
            WITH raised AS (
                UPDATE bulla_data.levels l SET round = %3$s
                WHERE table_id = $1 AND period = $2 AND round IS DISTINCT FROM %3$s
                RETURNING l.*, (SELECT name FROM bulla_data.roster
                                WHERE table_id = $1 AND device = bulla.node_device(l.id)),
                          (SELECT seal FROM %2$s
                           WHERE device = bulla.node_device(l.id) AND epoch = bulla.node_epoch(l.id))
            )
            DELETE FROM %1$s r WHERE ctid = ANY (ARRAY(
                SELECT dropped.ctid FROM raised l, LATERAL (
                    SELECT ctid FROM %1$s r
                    WHERE device = l.name AND seq >= l.first_seq AND seq < l.first_seq + l.rows
                      AND bulla.seal_level(l.seal, seq) < l.round
                    OFFSET 0
                ) dropped WHERE l.round > 0))
        $sql$, t.records, t.seals, 'greatest($3, ($4 ->> bulla.node_device(id)::text)::integer)')
        USING t.id, period, round, own;
        PERFORM bulla.check_kept(e.seal, e.pack,
                                 (SELECT l.digests FROM bulla_data.levels l
                                  WHERE l.table_id = t.id AND l.id = e.id),
                                 greatest(round, (own ->> bulla.node_device(e.id)::text)::integer))
        FROM bulla.prove_epochs(table_name, unchecked) e;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.apply_budget IS
    'ends a transaction that accepted epochs under a budget: drops the records below each touched '
    'period''s round, and raises unless all the others are there';
