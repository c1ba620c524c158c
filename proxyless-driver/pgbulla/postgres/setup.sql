-- Run once, when the template of the private PostgreSQL is made.
CREATE ROLE analyst LOGIN;
ALTER SCHEMA public OWNER TO analyst;
GRANT CREATE, TEMPORARY ON DATABASE postgres TO analyst;
CREATE SCHEMA bulla_partial AUTHORIZATION analyst;
CREATE SCHEMA bulla_roster AUTHORIZATION analyst;

DO $$
DECLARE
    function regprocedure;
BEGIN
    -- These would read tables behind the plan's back, and so find them empty, or change settings
    -- under a plan already made.
    FOR function IN
        SELECT oid FROM pg_proc
        WHERE proname ~ '^((query|table|cursor|schema|database)_to_xml|ts_stat$|set_config$)'
           OR oid = 'ts_rewrite(tsquery, text)'::regprocedure
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', function);
    END LOOP;
END $$;

SET search_path = bulla_partial;

-- As numeric_stddev_internal() has it: the root is rounded once, to the scale of the variance.
CREATE FUNCTION spread(n numeric, total numeric, squares numeric, sample boolean, root boolean)
RETURNS numeric LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    excess numeric := n * squares - total * total;
    result numeric;
BEGIN
    IF sample AND n = 1 THEN
        RETURN NULL;
    ELSIF excess <= 0 THEN
        RETURN 0;
    END IF;
    result := excess / (n * (n - sample::integer));
    RETURN CASE WHEN root THEN round(sqrt(round(result, 2 * scale(result) + 60)), scale(result))
                ELSE result END;
END $$;

-- A partial aggregate of no values is NULL. The aggregates have the types of the built-in ones.
DO $do$
DECLARE
    base text;
    part text;
    final record;
BEGIN
    FOREACH base IN ARRAY '{smallint, integer, bigint, numeric, other}'::text[] LOOP
        part := 'bulla_partial.of_' || base;
        EXECUTE format($sql$
            CREATE TYPE %1$s AS (n bigint, total numeric, squares numeric, low numeric, high numeric);
            CREATE FUNCTION count_step(n bigint, p %1$s) RETURNS bigint
                LANGUAGE plpgsql IMMUTABLE STRICT AS 'BEGIN RETURN n + p.n; END';
            CREATE AGGREGATE count(%1$s) (SFUNC = count_step, STYPE = bigint, INITCOND = 0)
        $sql$, part);
        CONTINUE WHEN base = 'other';
        EXECUTE format($sql$
            CREATE FUNCTION merge(a %1$s, b %1$s) RETURNS %1$s LANGUAGE plpgsql IMMUTABLE STRICT AS
            'BEGIN RETURN ROW(a.n + b.n, a.total + b.total, a.squares + b.squares,
                              least(a.low, b.low), greatest(a.high, b.high))::%1$s; END'
        $sql$, part);
        FOR final IN
            SELECT * FROM (VALUES
                ('sum', 'p.total', CASE WHEN base IN ('smallint', 'integer') THEN 'bigint' END),
                ('avg', 'p.total / p.n', NULL), ('min', 'p.low', base), ('max', 'p.high', base)
            ) plain(name, body, type)
            UNION ALL
            SELECT name, format('bulla_partial.spread(p.n, p.total, p.squares, %L, %L)',
                                name !~ 'pop', name ~ 'stddev'), NULL
            FROM unnest('{variance, var_samp, var_pop, stddev, stddev_samp, stddev_pop}'::text[]) name
        LOOP
            EXECUTE format($sql$
                CREATE FUNCTION %2$s_final(p %1$s) RETURNS %3$s LANGUAGE plpgsql IMMUTABLE STRICT
                    AS %4$L;
                CREATE AGGREGATE %2$s(%1$s) (SFUNC = merge, STYPE = %1$s, FINALFUNC = %2$s_final)
            $sql$, part, final.name, coalesce(final.type, 'numeric'),
                format('BEGIN RETURN %s; END', final.body));
        END LOOP;
    END LOOP;
END $do$;
