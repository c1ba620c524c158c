-- Path proofs. Gateways and readers check them. The server only keeps them, and refuses a seal that
-- comes without one, so that a gateway that is set up wrongly costs the device nothing.

CREATE FUNCTION bulla.path_setup() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), -2);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'bulla_data' AND tablename = 'paths') THEN
        RETURN;
    END IF;
    CREATE TABLE bulla_data.paths (
        table_id integer REFERENCES bulla_data.tables ON DELETE CASCADE,
        device integer,
        path bytea,  -- the hash of the path that its next seals need, if any
        PRIMARY KEY (table_id, device)
    );
    CREATE TABLE bulla_data.path_proofs (
        table_id integer,
        device integer,
        epoch bigint,
        path bytea NOT NULL,
        seal_digest bytea NOT NULL,  -- sha256() of the seal's bytes
        proof bytea NOT NULL,
        PRIMARY KEY (table_id, device, epoch),
        FOREIGN KEY (table_id, device) REFERENCES bulla_data.paths ON DELETE CASCADE
    );
END $$;
COMMENT ON FUNCTION bulla.path_setup IS
    'internal: creates the tables of paths, unless they are there';

CREATE FUNCTION bulla.require_path() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM bulla_data.paths p
    WHERE p.table_id = TG_ARGV[0]::integer AND p.device = NEW.device AND p.path IS NOT NULL
      AND (p.path, sha256(NEW.seal)) IS DISTINCT FROM (
          SELECT (f.path, f.seal_digest) FROM bulla_data.path_proofs f
          WHERE f.table_id = p.table_id AND f.device = p.device AND f.epoch = NEW.epoch);
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format(
            'epoch %s has no proof of the device''s path: give its gateways the newest routes',
            NEW.epoch);
    END IF;
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bulla.require_path IS
    'internal: refuses a seal that lacks the proof of its path';

CREATE FUNCTION bulla.set_path(table_name text, devices integer[], path bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF t.shards > 0 THEN
        RAISE feature_not_supported USING MESSAGE = 'a distributed table cannot require paths';
    END IF;
    PERFORM bulla.path_setup();
    INSERT INTO bulla_data.paths SELECT t.id, unnest(devices), path
    ON CONFLICT ON CONSTRAINT paths_pkey DO UPDATE SET path = excluded.path;
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.seals::regclass AND tgname = 'path') THEN
        EXECUTE format('CREATE TRIGGER path BEFORE INSERT ON %s '
                       'FOR EACH ROW EXECUTE FUNCTION bulla.require_path(%s)', t.seals, t.id);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.set_path IS
    'internal: sets the path that devices'' next seals need; NULL for none';

CREATE FUNCTION bulla.keep_path_proofs(table_name text, devices integer[], epochs bigint[],
                                       seals bytea[], paths bytea[], proofs bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    IF to_regclass('bulla_data.paths') IS NULL THEN
        RETURN;
    END IF;
    EXECUTE format($sql$
        INSERT INTO bulla_data.path_proofs
        SELECT DISTINCT ON (n.device, n.epoch) $1, n.device, n.epoch, n.path,
               sha256(bulla.bundle_seal(n.seal)), n.proof
        FROM unnest($2, $3, $4, $5, $6) WITH ORDINALITY n (device, epoch, seal, path, proof, turn)
        JOIN bulla_data.paths p ON (p.table_id, p.device, p.path) = ($1, n.device, n.path)
        WHERE NOT EXISTS (SELECT FROM %s s WHERE s.device = n.device AND s.epoch = n.epoch)
        ORDER BY n.device, n.epoch, n.turn DESC
        ON CONFLICT (table_id, device, epoch) DO UPDATE
        SET path = excluded.path, seal_digest = excluded.seal_digest, proof = excluded.proof
    $sql$, t.seals) USING t.id, devices, epochs, seals, paths, proofs;
END $$;
COMMENT ON FUNCTION bulla.keep_path_proofs IS
    'internal: stores the proofs of seals that are not accepted yet; call it after '
    'bulla.pending_state';

CREATE FUNCTION bulla.prove_paths(table_name text, devices integer[], epochs bigint[])
RETURNS TABLE (device integer, epoch bigint, proof bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN QUERY SELECT f.device, f.epoch, f.proof
    FROM unnest(devices, epochs) wanted (device, epoch) JOIN bulla_data.path_proofs f
        ON (f.table_id, f.device, f.epoch) = (t.id, wanted.device, wanted.epoch);
END $$;
COMMENT ON FUNCTION bulla.prove_paths IS 'internal: the path proof of each device''s epoch';

CREATE FUNCTION bulla.has_paths(table_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('bulla_data.paths') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM bulla_data.paths p WHERE p.table_id = $1);
END $$;
COMMENT ON FUNCTION bulla.has_paths IS
    'internal: whether a device of the table has ever had a path';
