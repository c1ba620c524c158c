-- Installs the SQL edition of Bulla @version@ in this database, or upgrades it. It takes a role that
-- may create schemas there, and no superuser. Afterwards, the owner of the data runs `bulla init`.

SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;

DO $$
DECLARE
    unpacked text;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE feature_not_supported USING MESSAGE = 'bulla needs PostgreSQL 14 or later';
    ELSIF EXISTS (SELECT FROM pg_extension WHERE extname = 'bulla') THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'this database has the bulla extension, so it takes no SQL edition';
    ELSIF to_regnamespace('bulla') IS NULL THEN
        CREATE SCHEMA bulla;
    ELSIF to_regprocedure('bulla.extension_version()') IS NOT NULL THEN
        IF string_to_array(bulla.extension_version(), '.')::integer[]
           > string_to_array('@version@', '.')::integer[] THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'this database has bulla %s, which is newer than @version@',
                bulla.extension_version());
        END IF;
    ELSIF EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass
                  AND refobjid = to_regnamespace('bulla') AND deptype = 'n') THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'this database has a schema named bulla with other things in it: rename it';
    END IF;
    -- DROP EXTENSION leaves the data. Tables of format 1 have no column `packed`.
    IF to_regprocedure('bulla.edition()') IS NULL AND to_regclass('bulla_data.tables') IS NOT NULL THEN
        SELECT string_agg(format('"%s"', name), ', ' ORDER BY name) INTO unpacked
        FROM bulla_data.tables t WHERE NOT to_jsonb(t) @> '{"packed": true, "shards": 0}';
        IF unpacked IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                'only the bulla extension serves tables that are distributed or not packed (%s): '
                'have a superuser run CREATE EXTENSION bulla', unpacked);
        END IF;
    END IF;
END $$;

GRANT USAGE ON SCHEMA bulla TO PUBLIC;
