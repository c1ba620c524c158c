-- A Bulla table is three relations: its records, under the table's own name, and
-- bulla_data.seals_ID and nodes_ID. So functions get those names from bulla.find_table, and run
-- their queries with EXECUTE. A packed table has a fourth: see sql/packed/relations.sql.

CREATE FUNCTION bulla.find_table(table_name text, OUT id integer, OUT uuid uuid, OUT owner bytea,
                                 OUT records text, OUT seals text, OUT nodes text,
                                 OUT shards integer, OUT is_shard boolean, OUT packs text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT t.id, t.uuid, t.owner, format('%I.%I', t.schema, t.name),
           'bulla_data.seals_' || t.id, 'bulla_data.nodes_' || t.id, t.shards, t.is_shard,
           CASE WHEN t.packed THEN 'bulla_data.packs_' || t.id END
    INTO id, uuid, owner, records, seals, nodes, shards, is_shard, packs
    FROM bulla_data.tables t WHERE t.name = table_name;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('"%s" is not a bulla table', table_name);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.find_table IS
    'internal: a table''s identity and the quoted names of its relations; packs is NULL unless it '
    'is packed';

CREATE FUNCTION bulla.create_table(id integer, uuid uuid, owner bytea, schema_name text,
                                   table_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
BEGIN
    INSERT INTO bulla_data.tables VALUES (id, uuid, owner, schema_name, table_name);
    t := bulla.find_table(table_name);
    EXECUTE format($sql$
        CREATE TABLE %1$s (
            device text COLLATE "C" NOT NULL,
            seq bigint NOT NULL,
            "time" timestamptz NOT NULL,
            payload bytea NOT NULL
        );
        CREATE INDEX %4$I ON %1$s (device, seq);
        CREATE TABLE %2$s (
            device integer,
            epoch bigint,
            sealed_at timestamptz NOT NULL,
            seal bytea NOT NULL,
            PRIMARY KEY (device, epoch)
        );
        CREATE TABLE %3$s (
            id bigint PRIMARY KEY,
            first_seq bigint NOT NULL,
            rows bigint NOT NULL,
            min_time timestamptz NOT NULL,
            max_time timestamptz NOT NULL,
            node bytea NOT NULL,
            summary bytea NOT NULL,
            filter bytea NOT NULL
        )
    $sql$, t.records, t.seals, t.nodes, 'bulla_records_' || id);
    PERFORM bulla.create_latest(table_name);
END $$;
COMMENT ON FUNCTION bulla.create_table IS
    'internal: creates the relations of a table of the manifest';

CREATE FUNCTION bulla.create_latest(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (SELECT format('CREATE VIEW %I.%I AS SELECT * FROM bulla.prove_latest(%L)',
                           schema, name || '_latest', name)
             FROM bulla_data.tables WHERE name = table_name);
END $$;
COMMENT ON FUNCTION bulla.create_latest IS
    'internal: creates the view of a table''s latest records';

CREATE FUNCTION bulla.drop_table(table_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    schema_name text;
BEGIN
    -- Readers lock the manifest before they take their snapshot.
    LOCK bulla_data.manifest;
    PERFORM bulla.drop_shards(table_name);
    DELETE FROM bulla_data.tables WHERE id = t.id RETURNING schema INTO schema_name;
    EXECUTE format('DROP VIEW IF EXISTS %I.%I; DROP TABLE IF EXISTS %s, %s, %s, %s',
                   schema_name, table_name || '_latest', t.records, t.seals, t.nodes,
                   'bulla_data.packs_' || t.id);
END $$;
COMMENT ON FUNCTION bulla.drop_table IS 'internal: drops the relations of a table';
