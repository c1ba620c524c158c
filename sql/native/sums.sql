-- Aggregates over sum terms. Like sum(), they skip NULL and give NULL for no rows.

CREATE FUNCTION bulla.row_set_add(internal, text, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_row_set_add' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 4;
COMMENT ON FUNCTION bulla.row_set_add IS 'internal: aggregate transition function';

CREATE FUNCTION bulla.padded_sum_add(internal, bytea, text, bigint) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_padded_sum_add' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bulla.padded_sum_add IS 'internal: aggregate transition function';

CREATE FUNCTION bulla.row_set_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_row_set_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.row_set_combine IS 'internal: aggregate combine function';

CREATE FUNCTION bulla.row_set_write(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_row_set_write' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.row_set_write IS 'internal: aggregate serial and final function';

CREATE FUNCTION bulla.row_set_read(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_row_set_read' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.row_set_read IS 'internal: aggregate deserial function';

CREATE AGGREGATE bulla.row_set(device text, seq bigint) (
    sfunc = bulla.row_set_add, stype = internal, sspace = 512,
    combinefunc = bulla.row_set_combine, finalfunc = bulla.row_set_write,
    serialfunc = bulla.row_set_write, deserialfunc = bulla.row_set_read,
    parallel = safe
);
COMMENT ON AGGREGATE bulla.row_set(text, bigint) IS
    'the set of records in a group';

CREATE AGGREGATE bulla.padded_sum(term bytea, device text, seq bigint) (
    sfunc = bulla.padded_sum_add, stype = internal, sspace = 512,
    combinefunc = bulla.row_set_combine, finalfunc = bulla.row_set_write,
    serialfunc = bulla.row_set_write, deserialfunc = bulla.row_set_read,
    parallel = safe
);
COMMENT ON AGGREGATE bulla.padded_sum(bytea, text, bigint) IS
    'for each device, the sum of padded terms, its tag and the set of records added';

CREATE FUNCTION bulla.elgamal_expand(term bytea) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_elgamal_expand' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.elgamal_expand IS 'an ElGamal term as sent, made ready to add';

CREATE FUNCTION bulla.elgamal_sum_add(internal, bytea) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_elgamal_sum_add' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 50;
COMMENT ON FUNCTION bulla.elgamal_sum_add IS 'internal: aggregate transition function';

CREATE FUNCTION bulla.elgamal_sum_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_elgamal_sum_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.elgamal_sum_combine IS 'internal: aggregate combine function';

CREATE FUNCTION bulla.elgamal_sum_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_elgamal_sum_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.elgamal_sum_serialize IS 'internal: aggregate serial function';

CREATE FUNCTION bulla.elgamal_sum_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_elgamal_sum_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.elgamal_sum_deserialize IS 'internal: aggregate deserial function';

CREATE FUNCTION bulla.elgamal_sum_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_elgamal_sum_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.elgamal_sum_final IS 'internal: aggregate final function';

CREATE AGGREGATE bulla.elgamal_sum(term bytea) (
    sfunc = bulla.elgamal_sum_add, stype = internal, sspace = 512,
    combinefunc = bulla.elgamal_sum_combine, finalfunc = bulla.elgamal_sum_final,
    serialfunc = bulla.elgamal_sum_serialize, deserialfunc = bulla.elgamal_sum_deserialize,
    parallel = safe
);
COMMENT ON AGGREGATE bulla.elgamal_sum(bytea) IS
    'the encrypted sum and count of ElGamal terms';

CREATE FUNCTION bulla.paillier_sum_add(internal, bytea, bytea) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_paillier_sum_add' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 1000;
COMMENT ON FUNCTION bulla.paillier_sum_add IS 'internal: aggregate transition function';

CREATE FUNCTION bulla.paillier_sum_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_paillier_sum_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bulla.paillier_sum_combine IS 'internal: aggregate combine function';

CREATE FUNCTION bulla.paillier_sum_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_paillier_sum_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.paillier_sum_serialize IS 'internal: aggregate serial function';

CREATE FUNCTION bulla.paillier_sum_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bulla_paillier_sum_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.paillier_sum_deserialize IS 'internal: aggregate deserial function';

CREATE FUNCTION bulla.paillier_sum_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bulla_paillier_sum_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.paillier_sum_final IS 'internal: aggregate final function';

CREATE AGGREGATE bulla.paillier_sum(term bytea, modulus bytea) (
    sfunc = bulla.paillier_sum_add, stype = internal, sspace = 2048,
    combinefunc = bulla.paillier_sum_combine, finalfunc = bulla.paillier_sum_final,
    serialfunc = bulla.paillier_sum_serialize, deserialfunc = bulla.paillier_sum_deserialize,
    parallel = safe
);
COMMENT ON AGGREGATE bulla.paillier_sum(bytea, bytea) IS
    'the encrypted sums and counts of packed Paillier terms';
