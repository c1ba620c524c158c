-- Bulla's advisory locks take two integers. The first is one of these keys, and the second a table's
-- id, or a negative number for the set-up of tables that all of them share.

CREATE FUNCTION bulla.table_lock_key() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN x'62756c61'::integer;
COMMENT ON FUNCTION bulla.table_lock_key IS 'internal: the key of the lock on a whole table';

-- One lock for each device would fill the lock table.
CREATE FUNCTION bulla.device_lock_key(device integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN x'62756c70'::integer + device % 8;
COMMENT ON FUNCTION bulla.device_lock_key IS
    'internal: the key of the lock that a device shares with others';
