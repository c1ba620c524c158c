-- What the SQL edition has in place of sql/native. Each function here replaces the one of the same
-- name there. The other native functions only raise an error: see pgbulla/postgres/sql_edition.py.

CREATE FUNCTION bulla.edition() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE RETURN 'sql';
COMMENT ON FUNCTION bulla.edition IS 'which edition of bulla this database has: extension or sql';

CREATE FUNCTION bulla.library_version() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE RETURN NULL;
COMMENT ON FUNCTION bulla.library_version IS 'internal: NULL, since there is no shared library';

CREATE FUNCTION bulla.extension_version() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE RETURN '@version@';
COMMENT ON FUNCTION bulla.extension_version IS
    'internal: the release of the functions in this database';

CREATE FUNCTION bulla.check_version(client text, version text) RETURNS void
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    e integer[] := (string_to_array(bulla.extension_version(), '.'))[:2];
    c integer[] := (string_to_array(version, '.'))[:2];
BEGIN
    IF c <> e THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'bulla''s versions differ: SQL edition %s, %s %s; %s', bulla.extension_version(),
            client, version, CASE WHEN c < e THEN 'upgrade the ' || client ELSE 'run bulla init' END);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_version IS
    'internal: raises unless the functions and the client agree in major and minor version';
