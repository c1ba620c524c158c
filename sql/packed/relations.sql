-- A packed table keeps each epoch's records as one value, in bulla_data.packs_ID. The server does not
-- look inside it. The relation under the table's own name stays empty: it is the model for roles'
-- rights, and places devices on shards.

CREATE FUNCTION bulla.migrate_packed() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    ALTER TABLE bulla_data.tables ADD COLUMN packed boolean NOT NULL DEFAULT false;
END $$;
COMMENT ON FUNCTION bulla.migrate_packed IS 'internal: the part of format 2 for packed tables';

CREATE FUNCTION bulla.create_packs(table_name text) RETURNS text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    packs text := 'bulla_data.packs_' || t.id;
BEGIN
    IF to_regclass(packs) IS NULL THEN
        -- Ciphertext does not compress, and a part of an uncompressed value can be read alone.
        -- Packs of up to half a page stay in their rows, where they take one look-up.
        EXECUTE format($sql$
            CREATE TABLE %1$s (
                id bigint PRIMARY KEY,  -- of its leaf; an epoch without records has no row
                first_seq bigint NOT NULL,
                rows bigint NOT NULL,
                pack bytea NOT NULL
            ) WITH (toast_tuple_target = 4080);
            ALTER TABLE %1$s ALTER pack SET STORAGE EXTERNAL
        $sql$, packs);
    END IF;
    RETURN packs;
END $$;
COMMENT ON FUNCTION bulla.create_packs IS
    'internal: creates the relation of a table''s packs, unless it is there; returns its name';

CREATE FUNCTION bulla.set_packed(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    EXECUTE format('COMMENT ON TABLE %s IS %L', t.records,
                   'a packed table of bulla: its records are in ' || bulla.create_packs(table_name));
    UPDATE bulla_data.tables SET packed = true WHERE id = t.id;
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.set_packed IS
    'internal: has a table read and write packs from now on; it moves no record';

CREATE FUNCTION bulla.abandon_packing(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.packs IS NULL THEN
        EXECUTE format('DROP TABLE IF EXISTS bulla_data.packs_%s', t.id);
        PERFORM bulla.tell_shards(table_name, 'abandon_packing', '[]');
    END IF;
END $$;
COMMENT ON FUNCTION bulla.abandon_packing IS
    'internal: drops the packs of a table that was not packed to the end';
