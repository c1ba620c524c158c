-- The table air has the devices a and b, each with 30 records that one writer sealed.
SELECT plan(13);

SELECT bulla.add_term('air', 1, 'ordered'), bulla.add_term('air', 2, 'padded');
SELECT columns_are('air', '{device, seq, time, payload, term_1, term_2}'::name[], 'as columns');
SELECT is(count(term_1) + count(term_2), 0::bigint, 'new terms are absent') FROM air;
SELECT matches(pg_get_indexdef('bulla_term_1_1'::regclass), '\(term_1\)', 'tokens are indexed');
SELECT matches(pg_get_indexdef('bulla_term_1_2'::regclass), 'term_2 IS NULL', 'and absent sums');
UPDATE air SET term_1 = int8send(seq);
SELECT is(count(*), 30::bigint, 'an ordered term has a dictionary') FROM bulla_data.order_1_1_pending;

INSERT INTO bulla_data.order_1_1 SELECT int8send(i), i, 0 FROM generate_series(1, 11) i;
SELECT bulla.order_split('order_1_1', 4);
SELECT results_eq('SELECT code FROM bulla_data.order_1_1 WHERE level = 1', '{6}'::bigint[],
                  'a node of 11 splits in the middle');
SELECT bulla.order_spread('order_1_1', 4);
SELECT cmp_ok(min(step), '>', 1::bigint, 'spreading keeps the order, and leaves gaps')
FROM (SELECT code - lag(code) OVER (ORDER BY token) AS step FROM bulla_data.order_1_1) AS steps;

SELECT bulla.drop_term('air', 1), bulla.drop_term('air', 1);
SELECT hasnt_column('air', 'term_1', 'a term can be dropped, even twice');
SELECT hasnt_table('bulla_data', 'order_1_1', 'its dictionary goes with it');
SELECT throws_ok($$SELECT bulla.add_term('nothing', 3, 'padded')$$, '42P01', NULL, 'no such table');

SELECT results_eq($$SELECT device, length(starts) / 12, seal FROM bulla.prove_runs('air', '{0, 1}', '{0, 0}')$$,
                  $$SELECT device, epochs::integer, seal FROM bulla.prove_heads('air') ORDER BY 1$$,
                  'one writer is one run, which ends at the head');
SELECT is(substr(starts, 1, 12), '\x000000000000000000000000', 'a run says where its epochs start')
FROM bulla.prove_runs('air', '{1}', '{0}');
SELECT is_empty($$SELECT FROM bulla.prove_runs('air', '{0}', '{1000}')$$, 'no run follows the head');

SELECT finish();
