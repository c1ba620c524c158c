-- Shards add up each device's terms. With these, the coordinator joins the subtotals of a group. A
-- row set starts with two bytes of header, which the joined one has once. A result of elgamal_sum
-- or paillier_sum is a term with a count, of eight bytes and little-endian, after its first byte.

CREATE FUNCTION bulla.join_row_sets(subtotals bytea[]) RETURNS bytea
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (SELECT string_agg(substr(part, CASE place WHEN 1 THEN 1 ELSE 3 END), '' ORDER BY place)
        FROM unnest(array_remove(subtotals, NULL)) WITH ORDINALITY AS given (part, place));
COMMENT ON FUNCTION bulla.join_row_sets IS
    'internal: one result of padded_sum or row_set from those of single devices, in the order of '
    'their names';

CREATE FUNCTION bulla.subtotal_term(subtotal bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN overlay(subtotal PLACING '' FROM 2 FOR 8);
COMMENT ON FUNCTION bulla.subtotal_term IS
    'internal: a result of elgamal_sum or paillier_sum, as a term';

CREATE FUNCTION bulla.with_count(total bytea, terms bigint) RETURNS bytea
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN overlay(total PLACING (SELECT string_agg(substr(int8send(terms), at, 1), '' ORDER BY at DESC)
                              FROM generate_series(1, 8) at) FROM 2);
COMMENT ON FUNCTION bulla.with_count IS
    'internal: a sum of subtotal_terms, with the count of all their terms';

-- postgres_fdw sends no stable function, and no text that has no column to take a collation from.
CREATE FUNCTION bulla.time_bucket("time" timestamptz, bucket jsonb) RETURNS timestamptz
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN CASE WHEN (bucket -> 'local')::boolean
            THEN timezone('UTC', date_trunc(bucket ->> 'unit', timezone(bucket ->> 'zone', "time")))
            ELSE date_trunc(bucket ->> 'unit', "time", bucket ->> 'zone') END;
COMMENT ON FUNCTION bulla.time_bucket IS
    'internal: date_trunc by a unit, in a zone or on its local times';
