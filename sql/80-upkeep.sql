
CREATE FUNCTION bulla.has_paths(table_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('bulla_data.paths') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM bulla_data.paths p WHERE p.table_id = $1);
END $$;
COMMENT ON FUNCTION bulla.has_paths IS 'whether a device of the table has ever had a path';

-- DROP EXTENSION ... CASCADE leaves every table, and takes the views and triggers. This puts them
-- back. The view `versions` comes last, and shows that the rest is there.
CREATE FUNCTION bulla.attach() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
    term record;
BEGIN
    PERFORM bulla.check_format();
    IF to_regclass('bulla_data.versions') IS NOT NULL THEN
        RETURN;
    END IF;
    FOR t IN SELECT f.*, k.name FROM bulla_data.tables k, bulla.find_table(k.name) f LOOP
        PERFORM bulla.create_latest(t.name);
        FOR term IN SELECT * FROM bulla.device_terms(t.name)
                    WHERE dictionary IS NOT NULL AND t.shards = 0 LOOP
            PERFORM bulla.order_watch(term.dictionary, t.records::regclass, term.column_name);
            -- A gateway that kept running may have written while there was no trigger.
            EXECUTE format('INSERT INTO bulla_data.%1$s_pending SELECT %2$I FROM %3$s
                            WHERE %2$I IS NOT NULL EXCEPT SELECT token FROM bulla_data.%1$s',
                           term.dictionary, term.column_name, t.records);
        END LOOP;
        IF bulla.has_paths(t.id) THEN
            PERFORM bulla.set_path(t.name, '{}', NULL);
        END IF;
        PERFORM bulla.extend_grants(t.name);
    END LOOP;
    PERFORM bulla.confine() FROM pg_class
    WHERE oid = to_regclass('bulla_data.pending') AND relacl IS NOT NULL;
    CREATE VIEW bulla_data.versions AS
    SELECT bulla.library_version() AS library, bulla.extension_version() AS extension,
           version AS format
    FROM bulla_data.format;
    GRANT SELECT ON bulla_data.versions TO PUBLIC;
END $$;
COMMENT ON FUNCTION bulla.attach IS 'makes the views and triggers that DROP EXTENSION takes';

CREATE FUNCTION bulla.check_database(client text, version text) RETURNS void
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.check_version(client, version);
    IF to_regclass('bulla_data.versions') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'the extension was dropped and created again: run bulla init, or SELECT bulla.setup()';
    END IF;
    PERFORM bulla.check_format();
END $$;
COMMENT ON FUNCTION bulla.check_database IS
    'like check_version, and raises unless the tables are attached and in this release''s format';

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
    IF t.shards > 0 THEN
        SELECT sum(s.records), sizes.others + sum(s.others) INTO records, others
        FROM bulla.ask_every_shard(table_name, 'sizes') answer,
             json_to_recordset(answer) AS s (records bigint, others bigint);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.sizes IS
    'the bytes on disk, shards included, of records with terms, and of seals, nodes and dictionaries';
