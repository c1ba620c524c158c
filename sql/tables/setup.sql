-- State is made at run time, as ordinary tables, because pg_dump leaves out the rows of an
-- extension's own. The manifest is the truth; `entry_hashes`, `tables` and `roster` repeat what the
-- server needs.
CREATE FUNCTION bulla.setup() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('bulla_data.manifest') IS NOT NULL THEN
        PERFORM bulla.migrate();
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
    PERFORM bulla.migrate();
    PERFORM bulla.attach();
END $$;
COMMENT ON FUNCTION bulla.setup IS
    'creates the schema bulla_data, or migrates and attaches the one that is there';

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
COMMENT ON FUNCTION bulla.attach IS
    'internal: makes the views and triggers that DROP EXTENSION takes';
