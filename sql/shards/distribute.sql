-- A shard holds the records, seals and nodes of its devices as an ordinary Bulla table. The
-- coordinator keeps the manifest and the codes of order terms. Shards commit before it does, so all
-- that it tells them can be told again after a crash.

CREATE FUNCTION bulla.distribute(table_name text, servers name[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    k record;
    remote record;
    term record;
    places jsonb[] := ARRAY[bulla.whereabouts()];
    here jsonb;
    "right" text;
BEGIN
    LOCK bulla_data.manifest;
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), t.id);
    PERFORM bulla.check_distributable(table_name, servers);
    PERFORM bulla.abandon_packing(table_name);
    SELECT * INTO k FROM bulla_data.tables WHERE id = t.id;
    UPDATE bulla_data.tables SET shards = cardinality(servers) WHERE id = t.id;
    EXECUTE format($sql$
        LOCK %1$s, %2$s, %3$s;
        ALTER TABLE %1$s RENAME TO bulla_moving;
        CREATE TABLE %1$s (LIKE %4$I.bulla_moving) PARTITION BY HASH (device)
    $sql$, t.records, t.seals, t.nodes, k.schema);
    FOREACH "right" IN ARRAY '{SELECT, INSERT, UPDATE, DELETE}'::text[] LOOP
        PERFORM bulla.copy_grants(format('%I.bulla_moving', k.schema), t.records, "right", "right");
    END LOOP;
    UPDATE bulla_data.roster SET shard = bulla.place_device(table_name, name) WHERE table_id = t.id;

    FOR remote IN SELECT server, place::integer - 1 AS shard, format('%s_%s', t.id, place - 1) AS suffix
                  FROM unnest(servers) WITH ORDINALITY AS given (server, place) LOOP
        PERFORM bulla.link(remote.server, bulla.call_table(t.id, remote.shard),
                           '(here jsonb, call jsonb)', 'bulla', 'door'),
                bulla.link(remote.server, 'records_' || remote.suffix,
                           format('PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)',
                                  t.records, cardinality(servers), remote.shard), k.schema, k.name),
                bulla.link(remote.server, 'seals_' || remote.suffix,
                           format('() INHERITS (%s)', t.seals), 'bulla_data', 'seals_' || t.id),
                bulla.link(remote.server, 'nodes_' || remote.suffix,
                           format('() INHERITS (%s)', t.nodes), 'bulla_data', 'nodes_' || t.id);
        EXECUTE format('SELECT here FROM bulla_data.%I', bulla.call_table(t.id, remote.shard))
        INTO here;
        IF here = ANY (places) THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'server "%s" leads to the coordinator, or to another of the shards', remote.server);
        END IF;
        places := places || here;
        PERFORM bulla.tell_shard(t.id, remote.shard, 'shard_create', jsonb_build_array(
            t.id, t.uuid, t.owner, k.schema, k.name, k.signing));
        EXECUTE format($sql$
            WITH seals AS (INSERT INTO %1$s_%3$s SELECT * FROM ONLY %1$s
                           WHERE bulla.shard_of($1, device) = %3$s)
            INSERT INTO %2$s_%3$s SELECT * FROM ONLY %2$s
            WHERE bulla.shard_of($1, bulla.node_device(id)) = %3$s
        $sql$, t.seals, t.nodes, remote.shard) USING t.id;
        PERFORM bulla.send_packs(table_name, remote.shard, remote.server) WHERE t.packs IS NOT NULL;
    END LOOP;
    IF t.packs IS NOT NULL THEN
        EXECUTE format('TRUNCATE %s, %I.bulla_moving', t.packs, k.schema);
    END IF;

    PERFORM bulla.enrol_all(table_name, array_agg(device), array_agg(name), array_agg(public_key))
    FROM bulla_data.roster WHERE table_id = t.id;
    FOR term IN SELECT d.*, indpred IS NOT NULL AS summed FROM bulla.device_terms(table_name) d
                JOIN pg_index ON indexrelid = to_regclass(format('%I.bulla_term_%s_%s', k.schema,
                                                                 t.id, d.term)) LOOP
        PERFORM bulla.spread_term(table_name, term.term::integer, CASE
            WHEN term.dictionary IS NOT NULL THEN 'ordered'
            WHEN term.summed THEN 'padded' ELSE 'equality' END);
    END LOOP;
    EXECUTE format($sql$
        INSERT INTO %1$s SELECT * FROM %4$I.bulla_moving;
        DROP TABLE %4$I.bulla_moving;
        TRUNCATE ONLY %2$s, ONLY %3$s;
        ALTER TABLE %2$s ADD CONSTRAINT on_shards CHECK (false) NO INHERIT;
        ALTER TABLE %3$s ADD CONSTRAINT on_shards CHECK (false) NO INHERIT
    $sql$, t.records, t.seals, t.nodes, k.schema);
    PERFORM bulla.extend_grants(table_name);
    PERFORM FROM bulla.prove_heads(table_name);
END $$;
COMMENT ON FUNCTION bulla.distribute IS
    'moves a table onto postgres_fdw servers by a hash of the device, and stays as its coordinator';

CREATE FUNCTION bulla.send_packs(table_name text, shard integer, server name) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.tell_shard(t.id, shard, 'set_packed', jsonb_build_array(table_name));
    PERFORM bulla.link(server, 'moving_packs', '(id bigint, first_seq bigint, rows bigint, pack bytea)',
                       'bulla_data', 'packs_' || t.id);
    -- A pack may have many megabytes, and a message at most one gigabyte.
    EXECUTE format($sql$
        ALTER FOREIGN TABLE bulla_data.moving_packs OPTIONS (SET batch_size '16');
        INSERT INTO bulla_data.moving_packs SELECT * FROM %s
        WHERE bulla.shard_of(%s, bulla.node_device(id)) = %s;
        DROP FOREIGN TABLE bulla_data.moving_packs
    $sql$, t.packs, t.id, shard);
END $$;
COMMENT ON FUNCTION bulla.send_packs IS
    'internal: for bulla.distribute: gives a shard its part of a packed table''s packs';

CREATE FUNCTION bulla.check_distributable(table_name text, servers name[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
    problem text := CASE
        WHEN bulla.edition() = 'sql'
            THEN 'that needs the extension, and this database has the SQL edition'
        WHEN t.shards > 0 OR t.is_shard THEN 'it is distributed already'
        WHEN cardinality(servers) NOT BETWEEN 1 AND 1024 THEN 'give from 1 to 1024 servers'
        WHEN current_setting('transaction_isolation') <> 'read committed'
            THEN 'that needs isolation level READ COMMITTED'
        WHEN (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = t.records::regclass)
            <> current_user THEN 'only its owner''s role can do that'
        WHEN (SELECT budget FROM bulla_data.tables WHERE id = t.id) IS NOT NULL
            THEN 'a budget needs one commit for all devices'
        WHEN bulla.has_paths(t.id) THEN 'a path proof needs one commit with its seal'
        ELSE (SELECT format('"%s" is no foreign server with the option extensions ''bulla''', server)
              FROM unnest(servers) server WHERE NOT EXISTS (
                  SELECT FROM pg_foreign_server, unnest(srvoptions) option
                  WHERE srvname = server AND option ~ '^extensions=.*\mbulla\M') LIMIT 1) END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = format('cannot distribute "%s": %s', table_name, problem);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_distributable IS
    'internal: raises unless bulla.distribute can take these';

CREATE FUNCTION bulla.link(server name, relation text, shape text, remote_schema text,
                           remote_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($sql$
        CREATE FOREIGN TABLE bulla_data.%I %s SERVER %I OPTIONS (
            schema_name %L, table_name %L, async_capable 'true', fetch_size '5000',
            use_remote_estimate 'false', batch_size %L)
    $sql$, relation, shape, server, remote_schema, remote_name,
        CASE remote_schema WHEN 'bulla' THEN 1 ELSE 200 END);
END $$;
COMMENT ON FUNCTION bulla.link IS
    'internal: makes a foreign table in bulla_data for a relation of a shard';

CREATE FUNCTION bulla.place_device(table_name text, device_name text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN (SELECT shard FROM generate_series(0, t.shards - 1) shard
            WHERE satisfies_hash_partition(t.records::regclass, t.shards, shard, device_name));
END $$;
COMMENT ON FUNCTION bulla.place_device IS 'the shard that a device of this name has, or would have';

CREATE FUNCTION bulla.drop_shards(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    PERFORM bulla.tell_shards(table_name, 'shard_drop', '[]');
    FOR shard IN 0 .. t.shards - 1 LOOP
        EXECUTE format('DROP FOREIGN TABLE bulla_data.%1$I, %3$s_%2$s, %4$s_%2$s',
                       bulla.call_table(t.id, shard), shard, t.seals, t.nodes);
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.drop_shards IS
    'internal: drops a table on its shards, if any, and the links to them';

CREATE FUNCTION bulla.shard_create(id integer, uuid uuid, owner bytea, schema_name text,
                                   table_name text, signing smallint) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.setup();
    IF EXISTS (SELECT FROM bulla_data.manifest) THEN
        RAISE object_in_use USING MESSAGE = format(
            'database "%s" has a manifest of its own, so it cannot be a shard', current_database());
    ELSIF EXISTS (SELECT FROM bulla_data.tables k WHERE k.id = $1 OR k.name = table_name) THEN
        RAISE duplicate_table USING
            MESSAGE = format('shard "%s" has this table, or another coordinator''s', current_database()),
            HINT = 'If an attempt that crashed left it there, run bulla.shard_drop() on the shard.';
    END IF;
    IF to_regnamespace(quote_ident(schema_name)) IS NULL THEN
        EXECUTE format('CREATE SCHEMA %I', schema_name);
    END IF;
    PERFORM bulla.create_table(id, uuid, owner, schema_name, table_name);
    UPDATE bulla_data.tables k SET is_shard = true, signing = $6 WHERE k.id = $1;
END $$;
COMMENT ON FUNCTION bulla.shard_create IS 'internal: on a shard: creates its part of a table';

CREATE FUNCTION bulla.shard_drop(table_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM bulla_data.tables WHERE name = table_name AND is_shard) THEN
        PERFORM bulla.drop_term(table_name, term::integer) FROM bulla.device_terms(table_name);
        PERFORM bulla.drop_table(table_name);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.shard_drop IS
    'internal: on a shard: drops its part of a table, if it is there';
