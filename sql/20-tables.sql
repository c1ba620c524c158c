
-- State is made at run time, as ordinary tables, because pg_dump leaves out the rows of an
-- extension's own. The manifest is the truth; `entry_hashes`, `tables` and `roster` repeat what the
-- server needs.
CREATE FUNCTION bulla.setup() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('bulla_data.manifest') IS NOT NULL THEN
        PERFORM bulla.attach();
        RETURN;
    END IF;
    IF to_regnamespace('bulla_data') IS NULL THEN
        CREATE SCHEMA bulla_data;
    END IF;
    CREATE TABLE bulla_data.format AS SELECT 1 AS version;
    GRANT SELECT ON bulla_data.format TO PUBLIC;
    CREATE TABLE bulla_data.manifest (serial integer PRIMARY KEY, entry bytea NOT NULL);
    CREATE TABLE bulla_data.entry_hashes (hash bytea PRIMARY KEY);
    CREATE TABLE bulla_data.tables (
        id integer PRIMARY KEY,
        uuid uuid NOT NULL,
        owner bytea NOT NULL,
        schema text NOT NULL,
        name text NOT NULL UNIQUE,
        signing smallint NOT NULL DEFAULT 0,  -- as in a seal
        budget bigint,
        epoch_length bigint,                  -- in microseconds
        shards integer NOT NULL DEFAULT 0,    -- on a coordinator
        is_shard boolean NOT NULL DEFAULT false
    );
    -- One row for each epoch with records, of the tables that have a budget.
    CREATE TABLE bulla_data.levels (
        table_id integer REFERENCES bulla_data.tables ON DELETE CASCADE,
        id bigint,      -- of its leaf
        period bigint NOT NULL,
        first_seq bigint NOT NULL,
        rows bigint NOT NULL,
        round integer,  -- NULL until bulla.apply_budget() has checked its records
        counts bigint[] NOT NULL,
        digests bytea NOT NULL,
        PRIMARY KEY (id, table_id)
    );
    -- If both began with table_id, a plan made without statistics might take the wrong one.
    CREATE INDEX ON bulla_data.levels (period, table_id);
    CREATE INDEX ON bulla_data.levels (table_id) WHERE round IS NULL;
    CREATE TABLE bulla_data.roster (
        table_id integer REFERENCES bulla_data.tables ON DELETE CASCADE,
        device integer,
        name text COLLATE "C" NOT NULL,
        public_key bytea,  -- NULL once retired
        excluded_epochs int8multirange NOT NULL DEFAULT '{}',
        shard integer,     -- on a coordinator
        PRIMARY KEY (table_id, device),
        UNIQUE (table_id, name)
    );
    CREATE TABLE bulla_data.loads (
        table_id integer REFERENCES bulla_data.tables ON DELETE CASCADE,
        incarnation bytea,
        note bytea NOT NULL,  -- encrypted: the names of its files
        PRIMARY KEY (table_id, incarnation)
    );
    PERFORM bulla.attach();
END $$;
COMMENT ON FUNCTION bulla.setup IS 'creates the schema bulla_data, or attaches the one that is there';

CREATE FUNCTION bulla.find_table(table_name text, OUT id integer, OUT uuid uuid, OUT owner bytea,
                                 OUT records text, OUT seals text, OUT nodes text,
                                 OUT shards integer, OUT is_shard boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT t.id, t.uuid, t.owner, format('%I.%I', t.schema, t.name),
           'bulla_data.seals_' || t.id, 'bulla_data.nodes_' || t.id, t.shards, t.is_shard
    INTO id, uuid, owner, records, seals, nodes, shards, is_shard
    FROM bulla_data.tables t WHERE t.name = table_name;
    IF NOT FOUND THEN
        RAISE undefined_table USING MESSAGE = format('"%s" is not a bulla table', table_name);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.find_table IS 'a table''s identity and the quoted names of its relations';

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
COMMENT ON FUNCTION bulla.create_table IS 'creates the relations of a table of the manifest';

CREATE FUNCTION bulla.create_latest(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (SELECT format('CREATE VIEW %I.%I AS SELECT * FROM bulla.prove_latest(%L)',
                           schema, name || '_latest', name)
             FROM bulla_data.tables WHERE name = table_name);
END $$;
COMMENT ON FUNCTION bulla.create_latest IS 'creates the view of a table''s latest records';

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
    EXECUTE format('DROP VIEW IF EXISTS %I.%I; DROP TABLE IF EXISTS %s, %s, %s',
                   schema_name, table_name || '_latest', t.records, t.seals, t.nodes);
END $$;
COMMENT ON FUNCTION bulla.drop_table IS 'drops the relations of a table';

CREATE FUNCTION bulla.enrol(table_name text, device integer, device_name text, public_key bytea)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO bulla_data.roster (table_id, device, name, public_key)
    VALUES ((bulla.find_table(table_name)).id, device, device_name, public_key)
    ON CONFLICT ON CONSTRAINT roster_pkey DO UPDATE SET public_key = excluded.public_key;
END $$;
COMMENT ON FUNCTION bulla.enrol IS 'sets the key that a device''s next seals need; NULL retires it';

CREATE FUNCTION bulla.enrol_all(table_name text, devices integer[], names text[], keys bytea[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.is_shard THEN
        -- What an enrolment left here that the coordinator then failed to commit.
        DELETE FROM bulla_data.roster r USING unnest(devices, names) AS given (device, name)
        WHERE r.table_id = t.id AND r.device = given.device AND r.name <> given.name;
        DELETE FROM bulla_data.roster r USING unnest(devices, names) AS given (device, name)
        WHERE r.table_id = t.id AND r.name = given.name AND r.device <> given.device;
    END IF;
    PERFORM bulla.enrol(table_name, device, name, key)
    FROM unnest(devices, names, keys) AS given (device, name, key);
    IF t.shards > 0 THEN
        UPDATE bulla_data.roster SET shard = bulla.place_device(table_name, name)
        WHERE table_id = t.id AND device = ANY (devices) AND shard IS NULL;
        PERFORM bulla.tell_shard(t.id, shard, 'enrol_all', jsonb_build_array(
            table_name, array_agg(device), array_agg(name), array_agg(public_key)))
        FROM bulla_data.roster WHERE table_id = t.id AND device = ANY (devices) GROUP BY shard;
    END IF;
END $$;
COMMENT ON FUNCTION bulla.enrol_all IS 'bulla.enrol for many devices, here and on their shards';
