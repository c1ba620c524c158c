-- The checks of new epochs that need C. They only keep junk out of an honest server.

CREATE FUNCTION bulla.check_chains(table_name text, device_names text[], bundles bytea[])
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET work_mem = '32MB' AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    -- The provers would find the same, but their queries take longer to plan.
    EXECUTE format($sql$
        SELECT count(bulla.check_chain($3, $4, r.device, r.public_key, coalesce(s.seal, ''),
            coalesce((SELECT string_agg(node, '' ORDER BY id) FROM %s
                      WHERE id = ANY (bulla.peak_ids(r.device, s.epoch + 1))), ''), d.bundles))
        FROM (SELECT name, array_agg(bundle ORDER BY place) AS bundles
              FROM unnest($1, $2) WITH ORDINALITY e (name, bundle, place) GROUP BY name) d
        CROSS JOIN LATERAL (SELECT device, public_key FROM bulla_data.roster
                            WHERE table_id = $5 AND name = d.name COLLATE "C" LIMIT 1) r
        LEFT JOIN LATERAL (
            SELECT epoch, seal FROM %s WHERE device = r.device ORDER BY epoch DESC LIMIT 1) s ON true
    $sql$, t.nodes, t.seals) USING device_names, bundles, t.owner, t.uuid, t.id;
END $$;
COMMENT ON FUNCTION bulla.check_chains IS
    'internal: raises unless each bundle is signed by the device named beside it, and continues '
    'its chain';

CREATE FUNCTION bulla.check_epochs(table_name text, device_names text[], bundles bytea[],
                                   packs bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.check_chains(table_name, device_names, bundles);
    PERFORM count(bulla.check_pack(bundle, bulla.lengthen_pack(pack)))
    FROM (SELECT unnest(bundles) AS bundle, unnest(packs) AS pack) epochs;
END $$;
COMMENT ON FUNCTION bulla.check_epochs IS
    'internal: as bulla.check_chains, and raises unless each pack is its bundle''s';
