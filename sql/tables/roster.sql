CREATE FUNCTION bulla.enrol(table_name text, device integer, device_name text, public_key bytea)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO bulla_data.roster (table_id, device, name, public_key)
    VALUES ((bulla.find_table(table_name)).id, device, device_name, public_key)
    ON CONFLICT ON CONSTRAINT roster_pkey DO UPDATE SET public_key = excluded.public_key;
END $$;
COMMENT ON FUNCTION bulla.enrol IS
    'internal: sets the key that a device''s next seals need; NULL retires it';

CREATE FUNCTION bulla.enrol_all(table_name text, devices integer[], names text[], keys bytea[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.is_shard THEN
        -- What an enrolment left here that the coordinator then failed to commit.
        DELETE FROM bulla_data.roster r USING unnest(devices, names) AS given (device, name)
        WHERE r.table_id = t.id AND r.device = given.device AND r.name <> given.name;
        DELETE FROM bulla_data.roster r USING unnest(devices, names) AS given (device, name)
        WHERE r.table_id = t.id AND r.name = given.name AND r.device <> given.device;
    END IF;
    PERFORM bulla.enrol(table_name, device, name, key)
    FROM unnest(devices, names, keys) AS given (device, name, key);
    IF t.shards > 0 THEN
        UPDATE bulla_data.roster SET shard = bulla.place_device(table_name, name)
        WHERE table_id = t.id AND device = ANY (devices) AND shard IS NULL;
        PERFORM bulla.tell_shard(t.id, shard, 'enrol_all', jsonb_build_array(
            table_name, array_agg(device), array_agg(name), array_agg(public_key)))
        FROM bulla_data.roster WHERE table_id = t.id AND device = ANY (devices) GROUP BY shard;
    END IF;
END $$;
COMMENT ON FUNCTION bulla.enrol_all IS
    'internal: bulla.enrol for many devices, here and on their shards';
