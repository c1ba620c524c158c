-- A dump does not record the extension's version, so the tables carry their own, in
-- bulla_data.format. bulla.setup() makes the tables of format 1 and then migrates them, so a new
-- database and an old one take the same steps.

CREATE FUNCTION bulla.current_format() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION bulla.current_format IS
    'internal: the format of the tables that this release uses';

CREATE FUNCTION bulla.migrate_to_2() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    ALTER TABLE bulla_data.tables ADD COLUMN device_budget bigint;
    PERFORM bulla.migrate_packed();
    PERFORM bulla.create_objects();
END $$;
COMMENT ON FUNCTION bulla.migrate_to_2 IS 'internal: the changes to the tables since format 1';

-- The step to format N is the function bulla.migrate_to_N().
CREATE FUNCTION bulla.migrate() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR step IN (SELECT version + 1 FROM bulla_data.format) .. bulla.current_format() LOOP
        LOCK bulla_data.manifest;
        -- Another session may have taken the step while this one waited.
        UPDATE bulla_data.format SET version = step WHERE version < step;
        IF FOUND THEN
            EXECUTE format('SELECT bulla.migrate_to_%s()', step);
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.migrate IS
    'internal: brings tables of an older format to the current one';

CREATE FUNCTION bulla.check_format() RETURNS void
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored integer;
BEGIN
    IF to_regclass('bulla_data.format') IS NULL THEN
        RETURN;
    END IF;
    SELECT f.version INTO stored FROM bulla_data.format f;
    IF stored IS DISTINCT FROM bulla.current_format() THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the tables are in format %s, and bulla %s reads format %s; %s',
            stored, bulla.extension_version(), bulla.current_format(),
            CASE WHEN stored < bulla.current_format()
                 THEN 'run bulla init, or on a shard SELECT bulla.setup()'
                 ELSE 'upgrade bulla on the server' END);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_format IS
    'internal: raises if there are tables in another release''s format';
