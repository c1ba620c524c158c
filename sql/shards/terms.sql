-- A term of a distributed table has a column on every shard. An order term's codes are on the
-- coordinator alone, which reads the shards' lists of tokens through foreign tables.

-- If a shard forgot a token once it was placed, a reader whose snapshot of the coordinator is older
-- would find it nowhere. So a shard lists its tokens for good, and pending is what has no code yet.
CREATE FUNCTION bulla.spread_term(table_name text, number integer, scheme text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    dictionary text := format('order_%s_%s', t.id, number);
BEGIN
    PERFORM bulla.tell_shards(table_name, 'shard_drop_term', jsonb_build_array(number));
    PERFORM bulla.tell_shards(table_name, 'add_term', jsonb_build_array(number, scheme));
    IF scheme <> 'ordered' OR t.shards = 0 THEN
        RETURN;
    END IF;
    PERFORM bulla.tell_shards(table_name, 'shard_keep_tokens', jsonb_build_array(dictionary));
    EXECUTE format($sql$
        DROP TRIGGER IF EXISTS %1$s_insert ON %2$s;
        DROP TRIGGER IF EXISTS %1$s_update ON %2$s;
        DROP TABLE bulla_data.%1$s_pending;
        CREATE TABLE bulla_data.%1$s_tokens (token bytea NOT NULL);
        CREATE VIEW bulla_data.%1$s_pending AS SELECT token FROM bulla_data.%1$s_tokens listed
        WHERE NOT EXISTS (SELECT FROM bulla_data.%1$s WHERE token = listed.token);
        CREATE RULE stay AS ON DELETE TO bulla_data.%1$s_pending DO INSTEAD NOTHING
    $sql$, dictionary, t.records);
    PERFORM bulla.link(s.srvname, format('%s_tokens_%s', dictionary, shard),
                       format('() INHERITS (bulla_data.%s_tokens)', dictionary), 'bulla_data',
                       dictionary || '_pending')
    FROM generate_series(0, t.shards - 1) shard
    JOIN pg_foreign_table f
        ON f.ftrelid = format('bulla_data.%I', bulla.call_table(t.id, shard))::regclass
    JOIN pg_foreign_server s ON s.oid = f.ftserver;
END $$;
COMMENT ON FUNCTION bulla.spread_term IS
    'internal: gives the shards, if any, a term that the coordinator has';

CREATE FUNCTION bulla.unspread_term(table_name text, number integer) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.tell_shards(table_name, 'shard_drop_term', jsonb_build_array(number));
    IF t.shards > 0 THEN
        EXECUTE format('DROP TABLE IF EXISTS bulla_data.order_%s_%s_tokens CASCADE', t.id, number);
    ELSIF t.is_shard THEN
        EXECUTE format('DROP VIEW IF EXISTS bulla_data.order_%s_%s', t.id, number);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.unspread_term IS 'internal: undoes spread_term';

CREATE FUNCTION bulla.shard_keep_tokens(table_name text, dictionary text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('DROP TABLE bulla_data.%1$I; CREATE VIEW bulla_data.%1$I AS TABLE bulla_data.%2$I',
                   dictionary, dictionary || '_pending');
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.shard_keep_tokens IS
    'internal: on a shard: has an empty dictionary list each token once as pending, and give no '
    'codes';

CREATE FUNCTION bulla.shard_drop_term(table_name text, number integer) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.drop_term(name, number) FROM bulla_data.tables WHERE name = table_name AND is_shard;
END $$;
COMMENT ON FUNCTION bulla.shard_drop_term IS 'internal: on a shard: drops a term, if it is there';
