-- The sampling functions by themselves, on an unsigned GSC seal of 100 records.
SELECT plan(8);

CREATE TEMPORARY TABLE given AS
SELECT set_byte(overlay(decode(repeat('00', 320), 'hex') PLACING '\x0101' FROM 1), 24, 100) AS seal,
       (SELECT bulla.pack(seq, now(), repeat('x', 16)::bytea) FROM generate_series(0, 99) seq)
           AS stored;

SELECT results_eq(
    'SELECT u.seq FROM given, bulla.draw_sample(seal, stored, '''', 25, 0, 0) d, bulla.unpack(d.pack) u',
    'SELECT seq FROM generate_series(0::bigint, 99) seq WHERE bulla.sample_level(0, 0, seq) = 1',
    'a quarter is level 1');
SELECT is((SELECT sum(n) FROM unnest(bulla.level_counts(1, 2, 3, 1000)) n), 1000::numeric,
          'every record has a level');
SELECT is(ARRAY(SELECT bulla.budget_round('{50, 20, 12}', n) FROM unnest('{82, 81, 12, 11}'::int[]) n),
          '{0, 1, 2, 3}', 'the round is the least that fits');
SELECT is(bulla.check_sample(decode(repeat('01', 32), 'hex'), seal, stored, '', 100), false,
          'an unsigned seal proves nothing') FROM given;
SELECT throws_ok('SELECT bulla.draw_sample(seal, stored, '''', ''NaN'', 0, 0) FROM given', '2202H');
SELECT throws_ok('SELECT bulla.draw_sample(seal, stored, '''', 1, 0, 18) FROM given', '22023');
SELECT throws_ok('SELECT bulla.draw_sample(set_byte(seal, 24, 99), stored, '''', 1, 0, 0) FROM given',
                 '22P03');
SELECT throws_ok('SELECT bulla.check_kept(seal, stored, decode(repeat(''00'', 544), ''hex''), 0) FROM given',
                 '23514');

SELECT * FROM finish();
