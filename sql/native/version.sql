CREATE FUNCTION bulla.edition() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE RETURN 'extension';
COMMENT ON FUNCTION bulla.edition IS 'which edition of bulla this database has: extension or sql';

CREATE FUNCTION bulla.library_version() RETURNS text
AS 'MODULE_PATHNAME', 'bulla_library_version' LANGUAGE C STABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.library_version IS
    'internal: the release of the shared library that is loaded';

CREATE FUNCTION bulla.extension_version() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT extversion FROM pg_extension WHERE extname = 'bulla');
END $$;
COMMENT ON FUNCTION bulla.extension_version IS
    'internal: the release of the functions in this database';

-- Clients of every release call this first, so its name and arguments never change.
CREATE FUNCTION bulla.check_version(client text, version text) RETURNS void
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    library text := bulla.library_version();
    extension text := bulla.extension_version();
    l integer[] := (string_to_array(library, '.'))[:2];
    e integer[] := (string_to_array(extension, '.'))[:2];
    c integer[] := (string_to_array(version, '.'))[:2];
BEGIN
    IF l <> e OR c <> e THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'bulla''s versions differ: library %s, extension %s, %s %s; %s',
            library, extension, client, version,
            CASE WHEN l > e THEN 'run ALTER EXTENSION bulla UPDATE'
                 WHEN l < e THEN format('install bulla %s on the server, and reconnect', extension)
                 WHEN c < e THEN format('upgrade the %s', client)
                 ELSE 'upgrade bulla on the server' END);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_version IS
    'internal: raises unless the library, the extension and the client agree in major and minor '
    'version';
