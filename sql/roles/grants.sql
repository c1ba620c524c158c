-- A role's rights on a table's records are the model. When a table gains a relation, such as a
-- dictionary, bulla.extend_grants copies them to it.

CREATE FUNCTION bulla.grant_gateway(table_name text, gateway regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.gateway_setup(), bulla.path_setup();
    PERFORM bulla.confine();
    -- Locking a row of the roster takes the right to update one of its columns.
    EXECUTE format($sql$
        GRANT USAGE ON SCHEMA bulla_data, %5$I TO %1$s;
        GRANT SELECT ON bulla_data.entry_hashes, bulla_data.tables, bulla_data.roster,
            bulla_data.paths TO %1$s;
        GRANT SELECT, INSERT, UPDATE ON bulla_data.path_proofs TO %1$s;
        GRANT UPDATE (table_id) ON bulla_data.roster TO %1$s;
        GRANT SELECT, INSERT ON %2$s, %3$s, %4$s TO %1$s;
        GRANT SELECT, INSERT, UPDATE, DELETE ON bulla_data.pending, bulla_data.pending_records,
            bulla_data.pending_parts, bulla_data.rounds TO %1$s;
        GRANT SELECT (id), INSERT, DELETE ON bulla_data.set_aside TO %1$s
    $sql$, gateway, t.records, t.seals, t.nodes,
        (SELECT schema FROM bulla_data.tables WHERE id = t.id));
    IF (SELECT budget FROM bulla_data.tables WHERE id = t.id) IS NOT NULL THEN
        EXECUTE format('GRANT DELETE ON %1$s TO %2$s;
                        GRANT SELECT, INSERT, UPDATE ON bulla_data.levels TO %2$s',
                       t.records, gateway);
    END IF;
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.grant_gateway IS 'lets a role run a gateway for a table';

CREATE FUNCTION bulla.copy_grants(source regclass, target text, having_right text, rights text)
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role text;
BEGIN
    FOR role IN SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                FROM pg_class c, aclexplode(c.relacl) a
                WHERE c.oid = source AND a.privilege_type = having_right AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', rights, target, role);
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.copy_grants IS
    'internal: gives rights on the target to each role that has a right on the source';

CREATE FUNCTION bulla.extend_grants(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    records regclass := t.records;
    relations text;
BEGIN
    PERFORM bulla.copy_grants(records, format('%I.%I', schema, name || '_latest'), 'SELECT', 'SELECT')
    FROM bulla_data.tables WHERE id = t.id;
    PERFORM bulla.copy_grants(records, t.packs, use, use) FROM unnest('{SELECT, INSERT}'::text[]) use;
    -- bulla.accept moves records into packs.
    PERFORM bulla.copy_grants(records, t.records, 'INSERT', 'DELETE') WHERE t.packs IS NOT NULL;
    FOR relations IN SELECT format('bulla_data.%1$s, bulla_data.%1$s_pending', dictionary)
                     FROM bulla.device_terms(table_name) WHERE dictionary IS NOT NULL LOOP
        PERFORM bulla.copy_grants(records, relations, 'SELECT', 'SELECT');
        PERFORM bulla.copy_grants(records, relations, 'INSERT', 'INSERT, UPDATE, DELETE');
    END LOOP;
    PERFORM bulla.copy_grants(records, format('bulla_data.%I', bulla.call_table(t.id, shard)),
                              use, use)
    FROM generate_series(0, t.shards - 1) shard, unnest('{SELECT, INSERT}'::text[]) use;
END $$;
COMMENT ON FUNCTION bulla.extend_grants IS
    'internal: lets the roles that read or write a table''s records use the relations that go with '
    'them';

CREATE FUNCTION bulla.grant_reader(table_name text, reader regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.path_setup();
    EXECUTE format($sql$
        GRANT USAGE ON SCHEMA bulla_data, %5$I TO %1$s;
        GRANT SELECT ON bulla_data.objects TO %1$s;
        GRANT SELECT ON bulla_data.manifest, bulla_data.tables, bulla_data.roster, bulla_data.levels,
            bulla_data.loads, bulla_data.paths, bulla_data.path_proofs, %2$s, %3$s, %4$s TO %1$s
    $sql$, reader, t.records, t.seals, t.nodes,
        (SELECT schema FROM bulla_data.tables WHERE id = t.id));
    PERFORM bulla.extend_grants(table_name);
END $$;
COMMENT ON FUNCTION bulla.grant_reader IS 'lets a role query and audit a table';

CREATE FUNCTION bulla.grant_loader(table_name text, loader regrole) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.grant_reader(table_name, loader), bulla.grant_gateway(table_name, loader);
    EXECUTE format('GRANT INSERT ON bulla_data.loads TO %s', loader);
END $$;
COMMENT ON FUNCTION bulla.grant_loader IS
    'lets a role query a table, and load or insert rows of devices that are enrolled';
