CREATE FUNCTION bulla.shorten_pack(pack bytea) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_shorten_pack' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.shorten_pack IS 'internal: a pack as a short pack, if that is shorter';

CREATE FUNCTION bulla.lengthen_pack(stored bytea) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_lengthen_pack' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.lengthen_pack IS 'internal: bulla.whole_pack in C, for the checks';
