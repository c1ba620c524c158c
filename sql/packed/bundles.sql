-- Taking bundles apart without C. Unlike bulla.read_seal and bulla.read_nodes, these check nothing.
-- The offsets are those of docs/spec/formats.md.

CREATE FUNCTION bulla.int4_at(bytes bytea, at integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN get_byte(bytes, at) | (get_byte(bytes, at + 1) << 8) | (get_byte(bytes, at + 2) << 16)
       | (get_byte(bytes, at + 3) << 24);
COMMENT ON FUNCTION bulla.int4_at IS 'internal: the signed little-endian integer at an offset';

CREATE FUNCTION bulla.uint4_at(bytes bytea, at integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN bulla.int4_at(bytes, at)::bigint & 4294967295;
COMMENT ON FUNCTION bulla.uint4_at IS 'internal: the unsigned little-endian integer at an offset';

CREATE FUNCTION bulla.int8_at(bytes bytea, at integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN bulla.uint4_at(bytes, at) | (bulla.int4_at(bytes, at + 4)::bigint << 32);
COMMENT ON FUNCTION bulla.int8_at IS 'internal: the signed little-endian bigint at an offset';

-- An interval is multiplied in floating point, which is exact for whole seconds up to the year 9999.
CREATE FUNCTION bulla.to_time(microseconds bigint) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN to_timestamp(microseconds / 1000000) + microseconds % 1000000 * interval '1 microsecond';
COMMENT ON FUNCTION bulla.to_time IS 'internal: a time as seals, nodes and records have it';

CREATE FUNCTION bulla.seal_leaf(seal bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (bulla.uint4_at(seal, 8) << 38) | (bulla.uint4_at(seal, 12) << 6);
COMMENT ON FUNCTION bulla.seal_leaf IS 'internal: the id of the leaf of a seal''s epoch';

CREATE FUNCTION bulla.seal_first_seq(seal bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN bulla.int8_at(seal, 16);
COMMENT ON FUNCTION bulla.seal_first_seq IS 'internal: the sequence number that starts the epoch';

CREATE FUNCTION bulla.seal_rows(seal bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN bulla.int8_at(seal, 24);
COMMENT ON FUNCTION bulla.seal_rows IS 'internal: the count of the epoch''s records';

-- Functions of their own, so that a session plans all this arithmetic once.
CREATE FUNCTION bulla.split_seals(bundles bytea[])
RETURNS TABLE (id bigint, first_seq bigint, rows bigint, sealed_at timestamptz, seal bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT bulla.seal_leaf(s.bytes), bulla.seal_first_seq(s.bytes), bulla.seal_rows(s.bytes),
           bulla.to_time(s.at), s.bytes
    FROM (SELECT bulla.bundle_seal(b.bytes) AS bytes, bulla.int8_at(b.bytes, 40) AS at
          FROM (SELECT unnest(bundles) AS bytes) b OFFSET 0) s;
END $$;
COMMENT ON FUNCTION bulla.split_seals IS 'internal: the seal of each bundle, in their order';

CREATE FUNCTION bulla.split_nodes(bundles bytea[])
RETURNS TABLE (id bigint, first_seq bigint, rows bigint, min_time timestamptz, max_time timestamptz,
               node bytea, summary bytea, filter bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
BEGIN
    -- A node has 216 bytes, and starts as a seal does but for its height.
    RETURN QUERY
    WITH RECURSIVE entries (bytes) AS (
        SELECT substr(unnest(bundles), bulla.seal_size() + 1)
        UNION ALL
        SELECT substr(bytes, (217 + bulla.uint4_at(bytes, 48) + bulla.uint4_at(bytes, 52))::integer)
        FROM entries WHERE length(bytes) > 216 + bulla.uint4_at(bytes, 48) + bulla.uint4_at(bytes, 52)
    )
    SELECT e.id, bulla.seal_first_seq(bytes), bulla.seal_rows(bytes), bulla.to_time(e.least),
           bulla.to_time(e.greatest), substr(bytes, 1, 216), substr(bytes, 217, e.summary_size),
           substr(bytes, 217 + e.summary_size, bulla.int4_at(bytes, 52))
    FROM (SELECT bytes, bulla.seal_leaf(bytes) | get_byte(bytes, 1) AS id,
                 bulla.int8_at(bytes, 32) AS least, bulla.int8_at(bytes, 40) AS greatest,
                 bulla.int4_at(bytes, 48) AS summary_size
          FROM entries ORDER BY 2 OFFSET 0) e;
END $$;
COMMENT ON FUNCTION bulla.split_nodes IS 'internal: the history nodes of bundles, by id';
