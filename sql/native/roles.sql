CREATE FUNCTION bulla.may_write(table_id integer) RETURNS boolean
AS 'MODULE_PATHNAME', 'bulla_may_write' LANGUAGE C STABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.may_write IS
    'internal: whether the current role may add to a table; NULL if there is no such table';
