-- The shared library, the SQL in each database and the client are installed separately, so each
-- transaction starts by checking that they are of one release.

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
    'internal: like check_version, and raises unless the tables are attached and in this '
    'release''s format';
