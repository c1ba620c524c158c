-- Where a seal's fields lie: see bulla_seal in client/include/bulla/seal.h. A bundle is a seal and
-- then its epoch's nodes, so these take a bundle too. Unlike bulla.read_seal they check nothing, and
-- the planner inlines them.

CREATE FUNCTION bulla.seal_size() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN 320;
COMMENT ON FUNCTION bulla.seal_size IS 'internal: the bytes of a seal';

CREATE FUNCTION bulla.seal_signing(seal bytea) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN get_byte(seal, 1);
COMMENT ON FUNCTION bulla.seal_signing IS
    'internal: the signing scheme: 0 for one Merkle tree of all records';

CREATE FUNCTION bulla.signs_levels(signing integer) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN signing & 1 = 1;
COMMENT ON FUNCTION bulla.signs_levels IS
    'internal: whether a signing scheme is GSC, with or without a budget';

CREATE FUNCTION bulla.seal_start(seal bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(seal, 13, 12);
COMMENT ON FUNCTION bulla.seal_start IS
    'internal: the bytes of the epoch and of its first sequence number';

CREATE FUNCTION bulla.seal_has_records(seal bytea) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(seal, 25, 8) <> int8send(0);
COMMENT ON FUNCTION bulla.seal_has_records IS 'internal: whether the count of records is not zero';

CREATE FUNCTION bulla.seal_manifest(seal bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(seal, 97, 32);
COMMENT ON FUNCTION bulla.seal_manifest IS
    'internal: the hash of the newest entry that the writer knew';

CREATE FUNCTION bulla.seal_writer(seal bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(seal, 3, 6) || substr(seal, 129, 16);
COMMENT ON FUNCTION bulla.seal_writer IS
    'internal: the bytes of the columns, generation and incarnation';

CREATE FUNCTION bulla.seal_digest(seal bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(seal, 193, 32);
COMMENT ON FUNCTION bulla.seal_digest IS 'internal: the digest of the epoch''s records';

CREATE FUNCTION bulla.bundle_seal(bundle bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(bundle, 1, bulla.seal_size());
COMMENT ON FUNCTION bulla.bundle_seal IS 'internal: the seal that starts a bundle';

-- Under a budget, the digests of the 17 levels come between the seal and the nodes.
CREATE FUNCTION bulla.bundle_digests(bundle bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN substr(bundle, bulla.seal_size() + 1, 17 * 32);
COMMENT ON FUNCTION bulla.bundle_digests IS
    'internal: the digests of the levels in a bundle under a budget';

CREATE FUNCTION bulla.without_digests(bundle bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN overlay(bundle PLACING '' FROM bulla.seal_size() + 1 FOR 17 * 32);
COMMENT ON FUNCTION bulla.without_digests IS
    'internal: a bundle under a budget, as an ordinary bundle';
