-- The functions that users of time-series databases expect. Run once, after setup.sql.
--
-- Each time_bucket() is inlined by the planner, which leaves date_bin() or date_trunc() of the
-- time. So the driver's plans know it as a bucket with no rule of their own.
SET search_path = public;

CREATE FUNCTION bulla_private.months_of(width interval) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    months integer := 12 * extract(year FROM width) + extract(month FROM width);
BEGIN
    IF months <> 0 AND date_trunc('month', width)::text <> width::text THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a bucket of months cannot have days or hours';
    ELSIF months < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a bucket must have a positive width';
    END IF;
    RETURN months;
END $$;

CREATE FUNCTION bulla_private.month_bin(months integer, month timestamp, origin timestamp)
RETURNS timestamp LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    apart interval := age(month, date_trunc('month', origin));
    count integer := 12 * extract(year FROM apart) + extract(month FROM apart);
BEGIN
    RETURN month - (count % months + months) % months * interval '1 month';
END $$;

-- Weeks start on a Monday, and months on the first.
CREATE FUNCTION bulla_private.bucket(width interval, ts timestamp, origin timestamp, shift interval)
RETURNS timestamp LANGUAGE sql IMMUTABLE
RETURN CASE WHEN bulla_private.months_of(width) = 0
            THEN date_bin(width, ts, coalesce(origin, '2000-01-03') + shift)
            ELSE bulla_private.month_bin(
                bulla_private.months_of(width),
                date_trunc('month', CASE WHEN shift = '0' THEN ts ELSE ts - shift END),
                coalesce(origin, '2000-01-01')) + shift END;

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamp, origin timestamp DEFAULT NULL)
RETURNS timestamp LANGUAGE sql IMMUTABLE RETURN bulla_private.bucket(bucket_width, ts, origin, '0');

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamp, "offset" interval)
RETURNS timestamp LANGUAGE sql IMMUTABLE
RETURN bulla_private.bucket(bucket_width, ts, NULL, "offset");

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz, timezone text,
                            origin timestamptz DEFAULT NULL, "offset" interval DEFAULT NULL)
RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN bulla_private.bucket(bucket_width, ts AT TIME ZONE timezone, origin AT TIME ZONE timezone,
                            coalesce("offset", '0')) AT TIME ZONE timezone;

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz, origin timestamptz DEFAULT NULL)
RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN CASE WHEN bulla_private.months_of(bucket_width) = 0
            THEN date_bin(bucket_width, ts, coalesce(origin, '2000-01-03Z'))
            ELSE time_bucket(bucket_width, ts, 'UTC'::text, origin) END;

CREATE FUNCTION time_bucket(bucket_width interval, ts timestamptz, "offset" interval)
RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN time_bucket(bucket_width, ts, 'UTC'::text, NULL, "offset");

CREATE FUNCTION time_bucket(bucket_width interval, ts date, origin date DEFAULT NULL)
RETURNS date LANGUAGE sql IMMUTABLE
RETURN bulla_private.bucket(bucket_width, ts, origin, '0')::date;

CREATE FUNCTION time_bucket(bucket_width interval, ts date, "offset" interval)
RETURNS date LANGUAGE sql IMMUTABLE
RETURN bulla_private.bucket(bucket_width, ts, NULL, "offset")::date;

DO $$
DECLARE
    type text;
BEGIN
    FOREACH type IN ARRAY '{smallint, integer, bigint}'::text[] LOOP
        EXECUTE format($sql$
            CREATE FUNCTION time_bucket(bucket_width %1$s, ts %1$s, "offset" %1$s DEFAULT 0)
            RETURNS %1$s LANGUAGE sql IMMUTABLE
            RETURN (ts - ((ts::numeric - "offset") %% bucket_width + bucket_width)
                         %% bucket_width)::%1$s
        $sql$, type);
    END LOOP;
END $$;

CREATE FUNCTION bulla_private.first_step(internal, anyelement, "any") RETURNS internal
LANGUAGE c IMMUTABLE AS 'bulla_wrapper', 'bulla_first_step';
CREATE FUNCTION bulla_private.last_step(internal, anyelement, "any") RETURNS internal
LANGUAGE c IMMUTABLE AS 'bulla_wrapper', 'bulla_last_step';
CREATE FUNCTION bulla_private.bookend(internal, anyelement, "any") RETURNS anyelement
LANGUAGE c IMMUTABLE AS 'bulla_wrapper', 'bulla_bookend';

CREATE AGGREGATE first(anyelement, "any") (
    SFUNC = bulla_private.first_step, STYPE = internal,
    FINALFUNC = bulla_private.bookend, FINALFUNC_EXTRA);
CREATE AGGREGATE last(anyelement, "any") (
    SFUNC = bulla_private.last_step, STYPE = internal,
    FINALFUNC = bulla_private.bookend, FINALFUNC_EXTRA);

CREATE FUNCTION bulla_private.histogram_step(counts integer[], value float8, low float8,
                                             high float8, buckets integer)
RETURNS integer[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    place integer := width_bucket(value, low, high, buckets) + 1;
BEGIN
    IF place IS NULL THEN
        RETURN counts;
    ELSIF low > high THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a histogram''s lower bound is above its upper';
    ELSIF counts IS NULL THEN
        counts := array_fill(0, ARRAY[buckets + 2]);
    ELSIF cardinality(counts) <> buckets + 2 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a histogram''s number of buckets has changed';
    END IF;
    counts[place] := counts[place] + 1;
    RETURN counts;
END $$;

CREATE AGGREGATE histogram(value float8, min float8, max float8, nbuckets integer) (
    SFUNC = bulla_private.histogram_step, STYPE = integer[]);
