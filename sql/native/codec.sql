CREATE FUNCTION bulla.read_seal(bundle bytea)
RETURNS TABLE (device integer, epoch bigint, first_seq bigint, rows bigint, sealed_at timestamptz,
               seal bytea)
AS 'MODULE_PATHNAME', 'bulla_read_seal' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE ROWS 1;
COMMENT ON FUNCTION bulla.read_seal IS 'the fields of a seal, or of the seal that starts a bundle';

CREATE FUNCTION bulla.read_nodes(bundle bytea)
RETURNS TABLE (id bigint, first_seq bigint, rows bigint, min_time timestamptz,
               max_time timestamptz, node bytea, summary bytea, filter bytea)
AS 'MODULE_PATHNAME', 'bulla_read_nodes' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE ROWS 2;
COMMENT ON FUNCTION bulla.read_nodes IS 'the history nodes of a bundle';

CREATE FUNCTION bulla.pack_step(internal, bigint, timestamptz, bytea) RETURNS internal
AS 'MODULE_PATHNAME', 'bulla_pack_step' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.pack_step IS 'internal: transition function of bulla.pack';

CREATE FUNCTION bulla.pack_finish(internal) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_pack_finish' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.pack_finish IS 'internal: final function of bulla.pack';

CREATE AGGREGATE bulla.pack(seq bigint, "time" timestamptz, payload bytea) (
    SFUNC = bulla.pack_step, STYPE = internal, FINALFUNC = bulla.pack_finish, PARALLEL = SAFE
);
COMMENT ON AGGREGATE bulla.pack(bigint, timestamptz, bytea) IS
    'internal: records as one value, in the order given';

CREATE FUNCTION bulla.unpack(pack bytea)
RETURNS TABLE (seq bigint, "time" timestamptz, payload bytea, path bytea)
AS 'MODULE_PATHNAME', 'bulla_unpack' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.unpack IS 'the records of an epoch, each with its Merkle path';

CREATE FUNCTION bulla.check_record(public_key bytea, seal bytea, seq bigint, "time" timestamptz,
                                   payload bytea, path bytea) RETURNS boolean
AS 'MODULE_PATHNAME', 'bulla_check_record' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.check_record IS 'whether a record is in a seal that this key signed';

CREATE FUNCTION bulla.check_pack(bundle bytea, pack bytea) RETURNS bigint
AS 'MODULE_PATHNAME', 'bulla_check_pack' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.check_pack IS
    'internal: raises unless the records are exactly those of the bundle''s epoch; returns their '
    'count';

CREATE FUNCTION bulla.check_chain(owner bytea, table_uuid uuid, device integer, public_key bytea,
                                  head bytea, peaks bytea, bundles bytea[]) RETURNS bigint
AS 'MODULE_PATHNAME', 'bulla_check_chain' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.check_chain IS
    'internal: raises unless the bundles are signed and continue the head; returns the count of '
    'epochs';
