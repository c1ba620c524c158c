-- The table air is real: the driver wrote it. Here it is emptied and offered again.
SELECT plan(25);

CREATE TEMP TABLE records AS TABLE air;
CREATE TEMP TABLE sent AS SELECT * FROM bulla.prove_bundles('air', 0, 0, 99);
CREATE TEMP TABLE foreign_sent AS SELECT * FROM bulla.prove_bundles('air', 1, 0, 99);
CREATE FUNCTION pg_temp.epochs(first bigint, last bigint) RETURNS bytea[] LANGUAGE sql
    AS 'SELECT array_agg(bundle ORDER BY epoch) FROM sent WHERE epoch BETWEEN first AND last';

SELECT is(count(*), 10::bigint, 'prove_records keeps to the window')
FROM bulla.prove_records('air', 'a', '2024-01-01 00:50Z', '2024-01-01 02:20Z');
SELECT ok(bool_and(bulla.check_record(public_key, seal, seq, time, payload, path)), 'paths hold')
FROM bulla.prove_records('air', 'a'), bulla_data.roster WHERE name = 'a';
SELECT ok(NOT bool_or(bulla.check_record(public_key, seal, seq, time + '1 us', payload, path)),
          'not for another time')
FROM bulla.prove_records('air', 'a'), bulla_data.roster WHERE name = 'a';
SELECT ok(NOT bool_or(bulla.check_record(public_key, seal, seq, time, payload, path)),
          'nor under another key')
FROM bulla.prove_records('air', 'a'), bulla_data.roster WHERE name = 'b';
SELECT is(bulla.peak_ids(0, 5), ARRAY[bulla.node_id(0, 3, 2), bulla.node_id(0, 4, 0)], 'peaks');
SELECT is(count(*), 8::bigint, 'a span of 0 opens every node')
FROM bulla.prove_nodes('air', bulla.peak_ids(0, 5), span => '0');
SELECT is(count(*), 6::bigint, 'an edge opens one path')
FROM bulla.prove_nodes('air', bulla.peak_ids(0, 5), '2024-01-01 00:30Z');
SELECT is(length(summary), 44, 'prove_parts') FROM bulla.prove_parts('air', '{0}');
SELECT results_eq('SELECT device, seq FROM air_latest ORDER BY 1',
                  $$VALUES ('a', 29::bigint), ('b', 29)$$, 'the latest view');
SELECT is(sum(records), 60::numeric, 'count_records') FROM bulla.count_records('air');

TRUNCATE air, bulla_data.seals_1, bulla_data.nodes_1;
SELECT throws_like($$SELECT bulla.accept('air', 'a', pg_temp.epochs(0, 0))$$, '%epoch 0 is incomplete');
INSERT INTO air TABLE records;
SELECT throws_like($$SELECT bulla.accept('air', 'a', pg_temp.epochs(1, 2))$$, '%not a continuation%');
SELECT throws_like($$SELECT bulla.accept('air', 'a', ARRAY(SELECT bundle FROM foreign_sent))$$,
                   '%another owner, table or device');
SELECT throws_like($$SELECT bulla.accept('air', 'c', pg_temp.epochs(0, 0))$$, '%not enrolled');
SELECT throws_like($$SELECT bulla.accept('air', 'a', ARRAY[set_byte(bundle, 41, 255 - get_byte(bundle, 41))])
                     FROM sent WHERE epoch = 0$$, '%not signed by the enrolled key');
SELECT throws_like($$SELECT bulla.accept('air', 'a', ARRAY[overlay(bundle PLACING sha256('') FROM 97)])
                     FROM sent WHERE epoch = 0$$, '%a manifest that this database lacks%');
SELECT throws_ok($$SELECT bulla.accept('air', 'a', ARRAY[NULL::bytea])$$, '22004');
SELECT throws_ok($$SELECT bulla.accept('air', 'a', ARRAY['\x01'::bytea])$$, '22P03');
SELECT throws_ok($$SELECT bulla.unpack('\x0102')$$, '22P03');
SELECT throws_ok($$SELECT bulla.read_nodes(substr(bundle, 1, 400)) FROM sent$$, '22P03');
SELECT is(bulla.accept('air', 'a', pg_temp.epochs(0, 2)), 3::bigint, 'honest epochs are accepted');
SELECT throws_like($$SELECT bulla.accept('air', 'a', pg_temp.epochs(2, 3))$$, '%not a continuation%');
UPDATE air SET time = time + '1 s' WHERE seq = 25;
SELECT throws_like($$SELECT bulla.accept('air', 'a', pg_temp.epochs(3, 4))$$,
                   '%epoch 4 is not what was signed');
SELECT results_eq('SELECT device, epochs FROM bulla.freshness ORDER BY 1',
                  $$VALUES ('a' COLLATE "default", 3::bigint), ('b', 0)$$, 'a refusal stores nothing');
SELECT bulla.enrol('air', 0, 'a', NULL);
SELECT throws_like($$SELECT bulla.accept('air', 'a', pg_temp.epochs(3, 3))$$, '%retired');

SELECT finish();
