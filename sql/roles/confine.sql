CREATE FUNCTION bulla.refuse_other_table() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE insufficient_privilege
    USING MESSAGE = format('permission denied for another table''s rows of %s', TG_TABLE_NAME);
END $$;
COMMENT ON FUNCTION bulla.refuse_other_table IS 'internal: the trigger that bulla.confine installs';

-- Row-level security would rule out COPY, and a dump by anyone but the owner. Statement triggers
-- would be cheaper, but some releases of PostgreSQL leave MERGE's rows out of a transition table.
CREATE FUNCTION bulla.confine() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('CREATE TRIGGER %I AFTER %s ON bulla_data.%I FOR EACH ROW WHEN (%s)
                       EXECUTE FUNCTION bulla.refuse_other_table()', name, event, relation, test)
        FROM (VALUES
            ('{pending, pending_records, pending_parts, rounds}', '{INSERT, UPDATE, DELETE}'),
            ('{levels, path_proofs}', '{INSERT, UPDATE}'),
            ('{roster}', '{UPDATE}')
        ) shared (relations, events), unnest(relations::text[]) relation, (VALUES
            ('INSERT', 'confine_insert', 'bulla.may_write(NEW.table_id) IS NOT TRUE'),
            ('UPDATE', 'confine_update',
             'NEW.table_id <> OLD.table_id OR bulla.may_write(OLD.table_id) IS NOT TRUE'),
            ('DELETE', 'confine_delete', 'bulla.may_write(OLD.table_id) IS FALSE')
        ) guards (event, name, test)
        WHERE event = ANY (events::text[]) AND NOT EXISTS (
            SELECT FROM pg_trigger
            WHERE tgrelid = format('bulla_data.%I', relation)::regclass AND tgname = name)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.confine IS
    'internal: in relations that all tables share, keeps each role to the rows of tables that it '
    'may add to';
