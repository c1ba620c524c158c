-- Proofs for people at psql, which the driver does not use. Each starts from the subtrees that have
-- no excluded epoch, walks down to the leaves that it wants, and unpacks their epochs.

CREATE FUNCTION bulla.is_columnar(seal bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN bulla.seal_signing(seal) = 8;
COMMENT ON FUNCTION bulla.is_columnar IS 'internal: whether a seal is that of a columnar epoch';

CREATE FUNCTION bulla.single_records(seal bytea, pack bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF bulla.is_columnar(seal) AND pack <> '' THEN
        RAISE feature_not_supported USING
            MESSAGE = 'the server cannot see single records in a columnar epoch, which hosts write '
                      'in packed tables',
            HINT = 'bulla.prove_blocks proves its columns.';
    END IF;
    RETURN pack;
END $$;
COMMENT ON FUNCTION bulla.single_records IS 'internal: an epoch''s pack; raises if it is columnar';

CREATE FUNCTION bulla.prove_records(table_name text, device_name text,
                                    since timestamptz DEFAULT '-infinity',
                                    until timestamptz DEFAULT 'infinity')
RETURNS TABLE (seq bigint, "time" timestamptz, payload bytea, path bytea, seal bytea)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.seq, r."time", r.payload, CASE bulla.seal_signing(e.seal) WHEN 0 THEN r.path END, e.seal
    FROM bulla.prove_heads(table_name, ARRAY[device_name]) h,
         bulla.prove_epochs(table_name, ARRAY(
             SELECT n.id
             FROM bulla.kept_ids(table_name, h.device, h.epochs) k,
                  bulla.prove_nodes(table_name, k.roots, since, until, '0') n
             WHERE bulla.node_height(n.id) = 0 AND n.max_time >= since AND n.min_time <= until)) e,
         bulla.unpack(bulla.single_records(e.seal, e.pack)) r
    WHERE r."time" BETWEEN since AND until
    ORDER BY r.seq;
END;
COMMENT ON FUNCTION bulla.prove_records IS
    'a device''s records in a window, each with its Merkle path and its epoch''s seal';

CREATE FUNCTION bulla.prove_latest(table_name text)
RETURNS TABLE (device text, seq bigint, "time" timestamptz, payload bytea, path bytea, seal bytea,
               head bytea, nodes bytea[])
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.name, r.seq, r."time", r.payload, r.path, r.seal, h.seal,
           ARRAY(SELECT n.node FROM (
               SELECT * FROM bulla.prove_nodes(table_name, k.roots, r."time", span => '0')
               UNION ALL SELECT * FROM bulla.prove_nodes(table_name, k.beside)) n ORDER BY n.id)
    FROM bulla.prove_heads(table_name) h,
         bulla.kept_ids(table_name, h.device, h.epochs) k,
         LATERAL (SELECT max(n.max_time) AS at FROM bulla.prove_nodes(table_name, k.roots) n
                  WHERE n.rows > 0) newest,
         LATERAL (
             SELECT u.seq, newest.at AS "time", u.payload, e.seal,
                    CASE bulla.seal_signing(e.seal) WHEN 0 THEN u.path END AS path
             FROM bulla.prove_epochs(table_name, ARRAY(
                 SELECT n.id FROM bulla.prove_nodes(table_name, k.roots, newest.at, span => '0') n
                 WHERE bulla.node_height(n.id) = 0 AND n.rows > 0 AND n.max_time = newest.at)) e
             LEFT JOIN bulla.unpack(CASE WHEN NOT bulla.is_columnar(e.seal) THEN e.pack END) u ON true
             WHERE u."time" = newest.at OR bulla.is_columnar(e.seal)
             ORDER BY e.id DESC, u.seq DESC LIMIT 1) r;
END;
COMMENT ON FUNCTION bulla.prove_latest IS
    'each device''s latest record, with the nodes that show that none is newer; of a columnar '
    'epoch, only its time and seal';
