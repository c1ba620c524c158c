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
    'internal: notes ranges of epochs, their ends not included, that provers and budgets are to '
    'leave out';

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
    'internal: sets the least rounds of the periods that excluded epochs had helped to thin';
