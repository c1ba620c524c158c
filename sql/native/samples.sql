CREATE FUNCTION bulla.sample_level(device integer, epoch bigint, seq bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'bulla_sample_level' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.sample_level IS 'a record''s sample level, if its seal is not salted';

CREATE FUNCTION bulla.seal_level(seal bytea, seq bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'bulla_sealed_level' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.seal_level IS 'the sample level, from 0 to 16, of a record of this seal';

CREATE FUNCTION bulla.count_levels(seal bytea) RETURNS bigint[]
AS 'MODULE_PATHNAME', 'bulla_sealed_counts' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.count_levels IS 'internal: how many of a seal''s records are at each level';

CREATE FUNCTION bulla.draw_sample(seal bytea, stored bytea, digests bytea, percent float8,
                                  seed bigint, round integer)
RETURNS TABLE (pack bytea, proof bytea)
AS 'MODULE_PATHNAME', 'bulla_draw_sample' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE ROWS 1;
COMMENT ON FUNCTION bulla.draw_sample IS
    'internal: one epoch''s part of a sample and its proof, from the pack of its stored records';

CREATE FUNCTION bulla.check_sample(public_key bytea, seal bytea, pack bytea, proof bytea,
                                   percent float8, seed bigint DEFAULT 0, round integer DEFAULT 0)
RETURNS boolean
AS 'MODULE_PATHNAME', 'bulla_check_sample' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.check_sample IS
    'whether a pack is exactly this sample of an epoch that this key signed';

CREATE FUNCTION bulla.level_counts(device integer, epoch bigint, first_seq bigint, rows bigint)
RETURNS bigint[]
AS 'MODULE_PATHNAME', 'bulla_level_counts' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.level_counts IS 'internal: bulla.count_levels for a seal that is not salted';

CREATE FUNCTION bulla.check_kept(seal bytea, pack bytea, digests bytea, round integer) RETURNS void
AS 'MODULE_PATHNAME', 'bulla_check_kept' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.check_kept IS
    'internal: raises unless the records are exactly those of the seal''s epoch that the round '
    'keeps';
