-- A term is a value derived from a column, on which the server can compare or add. Term N is the
-- column term_N of the records, and NULL there until a key holder has made it.

CREATE FUNCTION bulla.add_term(table_name text, number integer, scheme text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    term text := 'term_' || number;
BEGIN
    EXECUTE format('ALTER TABLE %s ADD %I bytea, ALTER %2$I SET STORAGE MAIN', t.records, term);
    -- Every query looks for records whose terms are absent, so sums need an index too.
    EXECUTE format(CASE WHEN scheme IN ('equality', 'ordered') THEN 'CREATE INDEX %I ON %s (%I)'
                        ELSE 'CREATE INDEX %I ON %s (device) WHERE %I IS NULL' END,
                   format('bulla_term_%s_%s', t.id, number), t.records, term);
    IF scheme = 'ordered' THEN
        PERFORM bulla.order_create(format('order_%s_%s', t.id, number), t.records::regclass, term);
    END IF;
    PERFORM bulla.spread_term(table_name, number, scheme);
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.add_term IS 'internal: adds the column of a term, absent in every record';

CREATE FUNCTION bulla.drop_term(table_name text, number integer) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.unspread_term(table_name, number);
    PERFORM bulla.order_drop(format('order_%s_%s', t.id, number), to_regclass(t.records));
    EXECUTE format('ALTER TABLE IF EXISTS %s DROP IF EXISTS %I', t.records, 'term_' || number);
END $$;
COMMENT ON FUNCTION bulla.drop_term IS 'internal: drops the column of a term, and its dictionary';

CREATE FUNCTION bulla.device_terms(table_name text)
RETURNS TABLE (term bigint, column_name name, dictionary text)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT substr(a.attname, 6)::bigint, a.attname,
           CASE WHEN to_regclass('bulla_data.' || named) IS NOT NULL THEN named END COLLATE "default"
    FROM bulla.find_table(table_name) t, pg_attribute a,
         format('order_%s_%s', t.id, substr(a.attname, 6)) named
    WHERE a.attrelid = t.records::regclass AND a.attname ~ '^term_[0-9]+$';
END $$;
COMMENT ON FUNCTION bulla.device_terms IS
    'internal: where each term goes, and an order term''s dictionary';
