-- Replaces the SQL edition of Bulla with the extension, and leaves every table and row in place. It
-- takes a superuser, and a server that has the extension's files. Nothing is dropped with CASCADE:
-- if a view or a function of yours uses one of Bulla's, this stops and names it.

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class
                   WHERE oid = to_regclass('bulla_data.manifest'));
    caller text := current_setting('role');
    statement text;
    dropped name[];
    strangers text;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'bulla') THEN
        RETURN;
    ELSIF owner IS NOT NULL THEN
        -- Readers and writers hold the first lock, and gateways the second.
        LOCK bulla_data.manifest, bulla_data.tables;
        -- What bulla.attach() makes.
        FOR statement IN
            SELECT format('DROP VIEW IF EXISTS %I.%I', schema, name || '_latest')
            FROM bulla_data.tables
            UNION ALL SELECT 'DROP VIEW IF EXISTS bulla_data.versions'
            UNION ALL
            SELECT format('DROP TRIGGER %I ON %s', t.tgname, t.tgrelid::regclass)
            FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_class c ON c.oid = t.tgrelid
            WHERE p.pronamespace = to_regnamespace('bulla')
              AND c.relnamespace = 'bulla_data'::regnamespace
        LOOP
            EXECUTE statement;
        END LOOP;
    END IF;
    IF to_regprocedure('bulla.edition()') IS NOT NULL THEN
        dropped := ARRAY(SELECT proname FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace);
        DROP VIEW bulla.freshness, bulla.door;
        EXECUTE (SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ')
                 FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace);
        DROP SCHEMA bulla;
    END IF;
    CREATE EXTENSION bulla;
    SELECT string_agg(DISTINCT name, ', ') INTO strangers FROM unnest(dropped) name
    WHERE name <> 'needs_extension' AND NOT EXISTS (
        SELECT FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace AND proname = name);
    IF strangers IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the schema bulla has functions that are not the extension''s (%s): move them to '
            'another schema, or if they are an older release''s, run bulla init first', strangers);
    END IF;
    IF owner IS NOT NULL THEN
        -- The owner must be able to drop the views with their tables.
        PERFORM set_config('role', owner, true);
        PERFORM bulla.setup();
        PERFORM set_config('role', caller, true);
    END IF;
END $$;
