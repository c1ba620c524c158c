\set ECHO none
\set VERBOSITY terse
CREATE EXTENSION bulla;
-- One epoch of three records, as the driver sealed it.
SELECT decode('
    010001000000000000000000000000000000000000000000030000000000000008390700000000002dbf60269c630600
    fb8793de260e6ceec31ca52ba5f419834ac409bb9754c0ec522c8baca556c2b6dfe5ba35a2664fb88c3a1afed8f75ced
    96fe0e9fc22edee0c5cf661cb29359d9aa1b7a5cd4f252e32bbe6011b00ac17cb84bd94078c06758710987ff712a2e02
    da17481926e2aa05f7c7a69b0af1c6360000000000000000000000000000000000000000000000000000000000000000
    7590d75873412f314962cc1a950d67cf29a25cf2b7b54d90c63e7964a71eee7d2ab75836bb0373e0ddb534d86b3f54e5
    6d09a64d693fffbda5a02776260df92d2588bd3cc0e83a92f60033caac514473ff270202507a4bc91b9705baa082257f
    b8395577b024d000634320ff64e8f224cc50b4935d2ab7aa5b8491ff8ef69e0201000100000000000000000000000000
    0000000000000000030000000000000000202110d70d060000aca757d70d06002c00000000000000b84bd94078c06758
    710987ff712a2e026dccfa8dabbdd858fedbc0b802f4e62f6171126a6f92c99c67859bb3bdd776f76a426fd49485e962
    4c57111f1cff8bcb0000000000000000000000000000000000000000000000000000000000000000b82e52ddc19790e6
    dd42fc3b629af3cf614f5db9980482bea735898a7164da62000000000000000000000000000000000000000000000000
    0000000000000000d41a5bd7a2f1aec771d995166a6da47d0b87a20400deaa09dce905104f863ea4f3eaa7763338579a
    6bce26fd', 'hex') AS bundle \gset
\set owner '\\xfb8793de260e6ceec31ca52ba5f419834ac409bb9754c0ec522c8baca556c2b6'
\set key '\\x0bb63e85acb915be1616df766412034e2e269a11784598b402b4d4cbcbb034bc'
SELECT bulla.setup(), bulla.create_table(1, 'dfe5ba35-a266-4fb8-8c3a-1afed8f75ced', :'owner', 'public', 'air'),
       bulla.enrol('air', 0, 'roof', :'key') \gset
INSERT INTO air VALUES
    ('roof', 0, '2024-01-01 00:00Z', '\xc671e3eb86cde09c73d6093b45a9d220c5bf923ff9'),
    ('roof', 1, '2024-01-01 00:10Z', '\x818c8670055c969018d058ff3afcb8cf4a1822cbad'),
    ('roof', 2, '2024-01-01 00:20Z', '\xde93ec4c4f20fc02e32cc7005d8b46f464cdae3038');
\set ECHO all
SELECT library = extension AS one_release FROM bulla_data.versions;

-- A seal is refused while one of its records is missing.
BEGIN;
DELETE FROM air WHERE seq = 1;
SELECT bulla.accept('air', 'roof', ARRAY[:'bundle'::bytea]);
ROLLBACK;
SELECT bulla.accept('air', 'roof', ARRAY[:'bundle'::bytea]) AS epochs;

-- Each record has a proof, which fails once the record changes.
SELECT seq, bulla.check_record(:'key', seal, seq, time, payload, path) AS genuine,
       bulla.check_record(:'key', seal, seq, time + '1 s', payload, path) AS moved
FROM bulla.prove_records('air', 'roof');
SELECT device, seq, cardinality(nodes) AS nodes FROM air_latest;

-- A sample has its proof too.
SELECT epoch, bulla.check_sample(:'key', seal, pack, proof, 50) AS genuine
FROM bulla.sample('air', 50);
