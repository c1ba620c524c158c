-- Makes a private PostgreSQL fit for clients. Run once each time that `bulla serve` starts.

-- The keeper owns the catalogue. Clients log in as the analyst, who owns only temporary objects.
CREATE ROLE keeper LOGIN;
ALTER SCHEMA public OWNER TO keeper;
REVOKE CREATE ON SCHEMA public FROM PUBLIC;
REVOKE CREATE ON DATABASE postgres FROM analyst;
GRANT CREATE ON DATABASE postgres TO keeper;
ALTER DEFAULT PRIVILEGES FOR ROLE keeper GRANT USAGE ON SCHEMAS TO analyst;
ALTER DEFAULT PRIVILEGES FOR ROLE keeper GRANT SELECT ON TABLES TO analyst;
-- A temporary table does not hide a checked one of the same name.
ALTER ROLE analyst SET search_path = public, pg_temp;
ALTER ROLE analyst SET DateStyle = 'ISO, MDY';

DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN
        SELECT oid FROM pg_proc
        WHERE proname ~ '^(lo_|lowrite$|pg_logical_emit_message$|pg_terminate_backend$|pg_notify$)'
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', function);
    END LOOP;
END $$;
-- Drivers call it. wrapper/statements.c refuses to go on with a plan of another time zone.
GRANT EXECUTE ON FUNCTION set_config TO PUBLIC;

-- Tools hide the schemas whose names start with pg_.
SET allow_system_table_mods = on;
DROP FUNCTION bulla_private.allow_sampling, bulla_private.suspend_triggers;
DROP SCHEMA bulla_sampled;
REVOKE USAGE ON FOREIGN SERVER driver FROM analyst;
ALTER SCHEMA bulla_private RENAME TO pg_bulla;
UPDATE pg_proc SET prosrc = replace(prosrc, 'bulla_private.', 'pg_bulla.')
WHERE prosrc LIKE '%bulla\_private.%';
GRANT USAGE ON SCHEMA pg_bulla TO keeper;

CREATE FUNCTION pg_bulla.table_method(internal) RETURNS table_am_handler
LANGUAGE c AS 'bulla_wrapper', 'bulla_table_method';
CREATE ACCESS METHOD bulla TYPE TABLE HANDLER pg_bulla.table_method;

-- See wrapper/tables.c. A reference table gets the method only here, after its indexes are built.
CREATE PROCEDURE pg_bulla.attach(stored regclass)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM pg_foreign_table WHERE ftrelid NOT IN (SELECT oid FROM pg_class);
    INSERT INTO pg_foreign_table SELECT stored, oid FROM pg_foreign_server;
    UPDATE pg_class SET relam = (SELECT oid FROM pg_am WHERE amname = 'bulla') WHERE oid = stored;
$$;

-- The writer has checked a reference table's foreign keys. Here they are only for show.
CREATE PROCEDURE pg_bulla.trust_keys(stored regclass)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pg_constraint SET convalidated = true WHERE conrelid = stored;
$$;

-- DROP and ALTER wait for each transaction that has read the table, and later clients would wait
-- behind them. This frees the table's name at once, and leaves it to those transactions.
CREATE PROCEDURE pg_bulla.set_aside(old regclass)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pg_type SET typname = 'dropped_' || oid, typnamespace = 'pg_bulla'::regnamespace
    WHERE typrelid = old OR typelem = (SELECT reltype FROM pg_class WHERE oid = old);
    UPDATE pg_class
    SET relname = 'dropped_' || oid, relnamespace = 'pg_bulla'::regnamespace, relacl = NULL
    WHERE oid = old OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = old)
       OR relkind = 'S' AND oid IN (SELECT objid FROM pg_depend WHERE refobjid = old
                                    AND classid = 'pg_class'::regclass AND refclassid = classid);
    UPDATE pg_constraint SET connamespace = 'pg_bulla'::regnamespace WHERE conrelid = old;
$$;

-- Drops what was set aside and no transaction uses any more. Says whether any is left.
CREATE FUNCTION pg_bulla.sweep() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms' AS $$
DECLARE
    old record;
    some_left boolean := false;
BEGIN
    FOR old IN SELECT relname, CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END AS kind
               FROM pg_class
               WHERE relnamespace = 'pg_bulla'::regnamespace AND relkind IN ('r', 'v') LOOP
        BEGIN
            EXECUTE format('DROP %s IF EXISTS pg_bulla.%I CASCADE', old.kind, old.relname);
        EXCEPTION WHEN lock_not_available OR query_canceled THEN
            some_left := true;
        END;
    END LOOP;
    RETURN some_left;
END $$;

REVOKE EXECUTE ON ROUTINE pg_bulla.attach, pg_bulla.trust_keys, pg_bulla.set_aside, pg_bulla.sweep
FROM PUBLIC;
GRANT EXECUTE ON ROUTINE pg_bulla.attach, pg_bulla.trust_keys, pg_bulla.set_aside, pg_bulla.sweep
TO keeper;

CREATE FUNCTION pg_bulla.verdict(as_json boolean) RETURNS text
LANGUAGE c STRICT AS 'bulla_wrapper', 'bulla_verdict';
CREATE SCHEMA bulla;
GRANT USAGE ON SCHEMA bulla TO PUBLIC;
CREATE FUNCTION bulla.verdict() RETURNS text RETURN pg_bulla.verdict(false);
COMMENT ON FUNCTION bulla.verdict IS 'What was proved of the last query that read a table.';
CREATE FUNCTION bulla.verdict_json() RETURNS jsonb RETURN pg_bulla.verdict(true)::jsonb;
COMMENT ON FUNCTION bulla.verdict_json IS 'The same as bulla.verdict(), with each device''s seal.';
