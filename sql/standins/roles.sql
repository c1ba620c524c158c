CREATE FUNCTION bulla.may_write(table_id integer) RETURNS boolean
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN has_table_privilege(to_regclass('bulla_data.seals_' || table_id::text), 'INSERT');
COMMENT ON FUNCTION bulla.may_write IS
    'internal: whether the current role may add to a table; NULL if there is no such table';
