-- Figures for operators and audits. They are the server's word, and prove nothing.

CREATE FUNCTION bulla.last_seals()
RETURNS TABLE (table_name text, device text, epochs bigint, sealed_at timestamptz, seal bytea)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT t.name, h.name, h.epochs, h.sealed_at, h.seal
                 FROM bulla_data.tables t, bulla.prove_heads(t.name) h;
END $$;
COMMENT ON FUNCTION bulla.last_seals IS 'internal: the newest seal of each device of each table';

CREATE VIEW bulla.freshness AS
SELECT table_name, device, epochs, sealed_at, now() - sealed_at AS age, seal
FROM bulla.last_seals();
COMMENT ON VIEW bulla.freshness IS 'each device''s last seal and its age, on the server''s word';
GRANT SELECT ON bulla.freshness TO PUBLIC;

CREATE FUNCTION bulla.count_records(table_name text)
RETURNS TABLE (device text, records bigint, first_seq bigint, last_seq bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RETURN QUERY SELECT c.* FROM bulla.ask_every_shard(table_name, 'count_records') answer,
             json_to_recordset(answer)
                 AS c (device text, records bigint, first_seq bigint, last_seq bigint);
        RETURN;
    ELSIF t.packs IS NOT NULL THEN
        RETURN QUERY SELECT p.name, p.records, lower(p.seqs), upper(p.seqs) - 1
                     FROM bulla.packed_seqs(table_name) p WHERE NOT isempty(p.seqs);
        RETURN;
    END IF;
    RETURN QUERY EXECUTE format('SELECT device, count(*), min(seq), max(seq) FROM %s GROUP BY 1',
                                t.records);
END $$;
COMMENT ON FUNCTION bulla.count_records IS
    'internal: what is stored under each device name, sealed or not';

-- A table's other relations in bulla_data are named KIND_ID, or KIND_ID_TERM.
CREATE FUNCTION bulla.sizes(table_name text, OUT records bigint, OUT others bigint)
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    SELECT pg_total_relation_size(t.records), coalesce(sum(pg_total_relation_size(oid)), 0)
    INTO records, others FROM pg_class
    WHERE relnamespace = 'bulla_data'::regnamespace AND relkind = 'r'
      AND relname ~ format('^[a-z_]+_%s(_[0-9]+)?$', t.id);
    IF t.packs IS NOT NULL THEN
        records := records + pg_total_relation_size(t.packs);
        others := others - pg_total_relation_size(t.packs);
    END IF;
    IF t.shards > 0 THEN
        SELECT sum(s.records), sizes.others + sum(s.others) INTO records, others
        FROM bulla.ask_every_shard(table_name, 'sizes') answer,
             json_to_recordset(answer) AS s (records bigint, others bigint);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.sizes IS
    'internal: the bytes on disk, shards included, of records with terms, and of seals, nodes and '
    'dictionaries';
