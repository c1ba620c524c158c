-- Run once, when the template of the private PostgreSQL is made.
CREATE ROLE analyst LOGIN;
ALTER SCHEMA public OWNER TO analyst;
GRANT CREATE, TEMPORARY ON DATABASE postgres TO analyst;
CREATE SCHEMA bulla_private;
GRANT USAGE ON SCHEMA bulla_private TO analyst;
CREATE SCHEMA bulla_sampled AUTHORIZATION analyst;

DO $$
DECLARE
    function regprocedure;
BEGIN
    -- These would run a second query inside the first, or change settings under a plan already made.
    FOR function IN
        SELECT oid FROM pg_proc
        WHERE proname ~ '^((query|table|cursor|schema|database)_to_xml|ts_stat$|set_config$)'
           OR oid = 'ts_rewrite(tsquery, text)'::regprocedure
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', function);
    END LOOP;
END $$;

SET search_path = bulla_private;

CREATE FUNCTION wrapper() RETURNS fdw_handler LANGUAGE c AS 'bulla_wrapper', 'bulla_wrapper';
CREATE FOREIGN DATA WRAPPER bulla HANDLER wrapper;
CREATE SERVER driver FOREIGN DATA WRAPPER bulla;
GRANT USAGE ON FOREIGN SERVER driver TO analyst;

-- Until the transaction is rolled back, an empty stored table has the foreign table's name. The
-- wrapper finds the foreign one by the other's number: see ReadSampledTables().
CREATE FUNCTION allow_sampling(foreign_table regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    place record;
    stored oid;
BEGIN
    SELECT relnamespace::regnamespace AS schema, relname AS name INTO place
    FROM pg_catalog.pg_class WHERE oid = foreign_table;
    EXECUTE format('ALTER FOREIGN TABLE %s SET SCHEMA bulla_sampled', foreign_table);
    EXECUTE format('CREATE TABLE %s.%I (LIKE %s)', place.schema, place.name, foreign_table);
    stored := format('%s.%I', place.schema, place.name)::regclass;
    EXECUTE format('ALTER FOREIGN TABLE %s RENAME TO %I', foreign_table, stored);
END $$;

-- The rows that this transaction's UPDATE or DELETE has changed, in the table whose type is given.
CREATE FUNCTION changes(anyelement, OUT id bigint, OUT before anyelement, OUT after anyelement)
RETURNS SETOF record LANGUAGE c AS 'bulla_wrapper', 'bulla_changes';

-- Until the transaction ends, so that a reference table's rows can be loaded in any order.
CREATE FUNCTION suspend_triggers() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
AS 'BEGIN SET LOCAL session_replication_role = replica; END';

-- What replaces count, sum and the rest when each row stands for a group of records.
CREATE AGGREGATE tally(bigint) (SFUNC = int8pl, STYPE = bigint, INITCOND = 0);
CREATE AGGREGATE total(bigint) (SFUNC = int8pl, STYPE = bigint);
CREATE AGGREGATE exact_total(numeric) (SFUNC = numeric_add, STYPE = numeric);

CREATE FUNCTION mean(n bigint, total numeric) RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT AS 'BEGIN RETURN total / n; END';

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

DO $do$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{variance, var_samp, var_pop, stddev, stddev_samp, stddev_pop}'::text[]
    LOOP
        EXECUTE format($sql$
            CREATE FUNCTION %I(n bigint, total numeric, squares numeric) RETURNS numeric
            LANGUAGE plpgsql IMMUTABLE STRICT
            AS $$ BEGIN RETURN bulla_private.spread(n, total, squares, %L, %L); END $$
        $sql$, name, name !~ 'pop', name ~ 'stddev');
    END LOOP;
END $do$;

-- The same for floats: see wrapper/moments.c.
CREATE FUNCTION sum_step(float8, bytea) RETURNS float8
LANGUAGE c IMMUTABLE AS 'bulla_wrapper', 'bulla_sum_step';
CREATE FUNCTION moments_step(float8[], bytea) RETURNS float8[]
LANGUAGE c IMMUTABLE STRICT AS 'bulla_wrapper', 'bulla_moments_step';
CREATE AGGREGATE float_sum(bytea) (SFUNC = sum_step, STYPE = float8);
CREATE AGGREGATE real_sum(bytea) (SFUNC = sum_step, STYPE = float8, FINALFUNC = float4);

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{avg, var_samp, var_pop, stddev_samp, stddev_pop}'::text[] LOOP
        EXECUTE format($sql$
            CREATE AGGREGATE %I(bytea)
            (SFUNC = moments_step, STYPE = float8[], INITCOND = '{0, 0, 0}', FINALFUNC = %I)
        $sql$, 'float_' || name, 'float8_' || name);
    END LOOP;
END $$;
