-- Signatures, nodes and packs take C to check, so writers and gateways do that before they call.
-- What they cannot rule out is that the chain has moved since they read it, and that is checked
-- here, under the devices' locks. The offsets are those of docs/spec/formats.md.

CREATE FUNCTION bulla.check_epochs(table_name text, device_names text[], bundles bytea[],
                                   packs bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    t record := bulla.find_table(table_name);
    wrong record;
BEGIN
    IF EXISTS (SELECT FROM (SELECT unnest(bundles) AS bundle, unnest(packs) AS pack) e
               WHERE (length(bundle) > bulla.seal_size() AND pack IS NOT NULL) IS NOT TRUE) THEN
        RAISE invalid_binary_representation USING MESSAGE = 'a bundle or a pack is malformed';
    END IF;
    SELECT e.name, e.epoch, e.foreign_seal INTO wrong FROM (
        SELECT o.name, o.place, o.seal, lag(o.seal, 1, h.seal) OVER chain AS before,
               h.epochs + row_number() OVER chain - 1 AS epoch,
               substr(o.seal, 49, 48) <> t.owner || uuid_send(t.uuid)
               OR bulla.int4_at(o.seal, 8) <> h.device AS foreign_seal
        FROM (SELECT unnest(device_names) COLLATE "C" AS name,
                     bulla.bundle_seal(unnest(bundles)) AS seal,
                     generate_series(1, cardinality(bundles)) AS place) o
        JOIN bulla.prove_heads(table_name, ARRAY(SELECT DISTINCT unnest(device_names))) h
            ON h.name = o.name
        WINDOW chain AS (PARTITION BY h.device ORDER BY o.place)) e
    WHERE e.foreign_seal OR bulla.uint4_at(e.seal, 12) <> e.epoch
       OR bulla.seal_first_seq(e.seal)
          <> coalesce(bulla.seal_first_seq(e.before) + bulla.seal_rows(e.before), 0)
       OR substr(e.seal, 161, 32) <> sha256('\x05'::bytea || substr(e.before, 1, 256))
    ORDER BY e.place LIMIT 1;
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format(
            'the seal offered for epoch %s of device "%s" %s', wrong.epoch, wrong.name,
            CASE WHEN wrong.foreign_seal THEN 'is another device''s' ELSE 'is out of order' END);
    END IF;
END $$;
COMMENT ON FUNCTION bulla.check_epochs IS
    'internal: raises unless each bundle''s seal names the device beside it, and continues its chain';
