-- Packs of records are mostly stored short: see docs/spec/formats.md. The driver takes them as they
-- are. This is for other callers of bulla.prove_epochs.

CREATE FUNCTION bulla.int8_bytes(value bigint) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN int8send((value << 56) | ((value & 65280) << 40) | ((value & 16711680) << 24)
                | ((value & 4278190080) << 8) | ((value >> 8) & 4278190080)
                | ((value >> 24) & 16711680) | ((value >> 40) & 65280) | ((value >> 56) & 255));
COMMENT ON FUNCTION bulla.int8_bytes IS 'internal: a bigint in little-endian order';

CREATE FUNCTION bulla.whole_pack(stored bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    header constant integer := 62;
    zeros constant bytea := int8send(0);
    count integer;
    step_width integer;
    width integer;
BEGIN
    IF length(stored) < header OR substr(stored, 1, 8) <> int8send(-1) THEN
        RETURN stored;
    END IF;
    stored := stored || '';  -- read from disk once
    count := bulla.int4_at(stored, 16);
    step_width := get_byte(stored, 44);
    width := step_width + get_byte(stored, 61);
    IF count > length(stored) / 16 THEN
        RETURN stored;
    END IF;
    RETURN (
        WITH digits AS MATERIALIZED (
            SELECT i, substr(stored, header + i * width + 1, step_width) || zeros AS step,
                   substr(stored, header + i * width + step_width + 1, width - step_width) || zeros
                       AS size
            FROM generate_series(0, count - 1) i
        ), numbers AS MATERIALIZED (
            SELECT i, CASE i WHEN 0 THEN bulla.int8_at(stored, 20) ELSE bulla.int8_at(stored, 28)
                                         + bulla.int8_at(stored, 36) * bulla.int8_at(step, 0) END AS step,
                   bulla.int8_at(stored, 45) + bulla.int8_at(stored, 53) * bulla.int8_at(size, 0) AS size
            FROM digits
        ), records AS MATERIALIZED (
            SELECT bulla.int8_at(stored, 8) + i AS seq, (sum(step) OVER before)::bigint AS at, size,
                   (sum(size) OVER before - size)::integer AS start
            FROM numbers WINDOW before AS (ORDER BY i)
        )
        SELECT string_agg(bulla.int8_bytes(seq) || bulla.int8_bytes(at)
                          || substr(bulla.int8_bytes(size), 1, 4)
                          || substr(stored, header + count * width + start + 1, size::integer),
                          '' ORDER BY seq)
        FROM records);
END $$;
COMMENT ON FUNCTION bulla.whole_pack IS
    'internal: the pack that a short pack stands for; any other bytes as they are';
