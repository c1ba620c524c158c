CREATE FUNCTION bulla.library_version() RETURNS text
AS 'MODULE_PATHNAME', 'bulla_library_version' LANGUAGE C STABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.library_version IS
    'internal: the release of the shared library that is loaded';
