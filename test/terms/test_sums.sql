SELECT plan(30);

-- From RFC 9496, appendix A.1: 1, 2 and 3 times the base point.
CREATE TABLE multiples AS SELECT
    '\xe2f2ae0a6abc4e71a884a961c500515f58e30b6aa582dd8db6a65945e08d2d76'::bytea AS one,
    '\x6a493210f7499cd17fecb510ae0cea23a110e8d5b901f8acadd3095c73a3b919'::bytea AS two,
    '\x94741f5d5d52755ece4f23f044ee27d5d1ea1e2bd196b462166b16152a9d0259'::bytea AS three;

CREATE FUNCTION little(value integer, size integer) RETURNS bytea LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN set_byte(set_byte(decode(repeat('00', size), 'hex'), 0, value % 256), 1, value / 256);

CREATE TABLE t AS
SELECT 'd' || seq % 7 AS device, seq::bigint, '\x01' || little(1, 16) || little(2, 16) AS padded,
       bulla.elgamal_expand('\x01' || one || two) AS elgamal,
       '\x01' || little(3, 512) AS paillier, decode(repeat('ff', 256), 'hex') AS modulus
FROM multiples, generate_series(0, 2999) AS seq;

SELECT is(bulla.row_set('a', seq), '\x0100 0161 03000000 0c000000 01 00 0500000000000000 0601',
          'a row set has full, partial and single words')
FROM (SELECT generate_series(0, 64) UNION VALUES (66), (193)) AS seqs (seq);
SELECT is(bulla.padded_sum(padded, device, seq) FILTER (WHERE seq IN (0, 7)),
          '\x0101026430' || little(2, 16) || little(4, 16) || '\x01000000 09000000 00 8100000000000000',
          'padded terms add up under FILTER') FROM t;
SELECT is(substr(bulla.padded_sum(term, 'a', seq), 5, 32), little(1, 16) || little(0, 16),
          'padded sums wrap at 2^127 - 1')
FROM (VALUES (0, '\x01' || decode(repeat('fe' || repeat('ff', 14) || '7f', 2), 'hex')),
             (1, '\x01' || little(2, 16) || little(1, 16))) AS terms (seq, term);
SELECT is(bulla.elgamal_sum(bulla.elgamal_expand(term)), '\x01' || little(2, 8) || three || two,
          'ElGamal terms add up to the RFC''s points')
FROM multiples, unnest(ARRAY['\x01' || one || one, NULL, '\x01' || two || one]) AS term
GROUP BY two, three;
SELECT is(bulla.paillier_sum(paillier, modulus), '\x01' || little(4, 8) || little(81, 512),
          'Paillier terms multiply') FROM t WHERE seq < 4;
SELECT is(bulla.paillier_sum('\x01' || set_byte(modulus, 0, 254) || set_byte(modulus, 0, 254), modulus),
          '\x01' || little(2, 8) || little(1, 512), 'the greatest Paillier term is its own inverse')
FROM t WHERE seq < 2;
SELECT is(num_nulls(bulla.row_set(device, seq), bulla.padded_sum(padded, device, seq),
                    bulla.elgamal_sum(elgamal), bulla.paillier_sum(paillier, modulus)),
          4, 'no rows give NULL') FROM t WHERE seq < 0;
SELECT is(num_nulls(bulla.padded_sum(NULL, device, seq), bulla.elgamal_sum(NULL),
                    bulla.paillier_sum(NULL, modulus)), 3, 'absent terms give NULL') FROM t;

CREATE TABLE subtotals AS
SELECT device, count(*) AS terms, bulla.padded_sum(padded, device, seq) AS padded,
       bulla.elgamal_sum(elgamal) AS elgamal FROM t GROUP BY 1;
SELECT is(bulla.join_row_sets(array_agg(padded ORDER BY device)),
          (SELECT bulla.padded_sum(padded, device, seq) FROM t), 'padded subtotals join')
FROM subtotals;
SELECT is(bulla.with_count(bulla.elgamal_sum(bulla.elgamal_expand(bulla.subtotal_term(elgamal))),
                           sum(terms)::bigint),
          (SELECT bulla.elgamal_sum(elgamal) FROM t), 'ElGamal subtotals add up') FROM subtotals;
SELECT is(bulla.time_bucket('2024-01-01 20:00Z', jsonb_build_object(
              'unit', 'day', 'zone', 'Asia/Shanghai', 'local', local)), bucket, 'a day in a zone')
FROM (VALUES (false, timestamptz '2024-01-01 16:00Z'), (true, '2024-01-02 00:00Z')) AS days (local, bucket);

CREATE VIEW sums AS
SELECT seq % 3 AS label, bulla.row_set(device, seq) AS rows,
       bulla.padded_sum(padded, device, seq) FILTER (WHERE seq % 3 > 0) AS padded,
       bulla.elgamal_sum(elgamal) FILTER (WHERE seq % 3 > 0) AS elgamal,
       bulla.paillier_sum(paillier, modulus) FILTER (WHERE seq % 3 > 0) AS paillier
FROM t GROUP BY 1;
CREATE STATISTICS groups ON (seq % 3) FROM t;
ANALYZE t;
CREATE TABLE serial AS TABLE sums;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET bulla.vectorize = off;
CREATE FUNCTION explained(query text) RETURNS SETOF text LANGUAGE plpgsql
AS $$ BEGIN RETURN QUERY EXECUTE 'EXPLAIN ' || query; END $$;
SELECT matches(string_agg(line, ' '), 'Partial', 'the aggregates run in parallel')
FROM explained('TABLE sums') AS line;
CREATE TABLE parallel AS TABLE sums;
SELECT set_eq('TABLE parallel', 'TABLE serial', 'parallel and portable equals serial and vector');
RESET ALL;

SELECT throws_ok(format('SELECT bulla.%s FROM t, multiples', call), state, NULL, problem)
FROM (VALUES
    ($$row_set(device, seq / 100)$$, '21000', 'a record added twice'),
    ($$row_set('a', seq % 1000)$$, '21000', 'a record added again later'),
    ($$row_set(device, -1)$$, '22003', 'a negative sequence number'),
    ($$row_set(NULL, seq)$$, '22004', 'no device'),
    ($$padded_sum('', device, seq)$$, '22P03', 'an empty padded term'),
    ($$padded_sum(set_byte(padded, 0, 2), device, seq)$$, '22P03', 'a later padded version'),
    ($$padded_sum(set_byte(padded, 16, 128), device, seq)$$, '22P03', 'a padded term past the prime'),
    ($$elgamal_expand('\x01' || one || set_bit(one, 0, 1))$$, '22P03', 'a negative encoding'),
    ($$elgamal_expand('\x01' || one)$$, '22P03', 'one point'),
    ($$elgamal_sum('\x01' || one || one)$$, '22P03', 'a term that is not expanded'),
    ($$elgamal_sum(CASE seq WHEN 900 THEN set_byte(elgamal, 9, 0) ELSE elgamal END)$$, '22P03',
     'a point off the curve'),
    ($$elgamal_sum('\x81' || little(0, 128))$$, '22P03', 'zeros for points'),
    ($$elgamal_sum(elgamal || substr(elgamal, 2, (seq % 2 * 64)::integer))$$, '22P03',
     'mixed numbers of points'),
    ($$paillier_sum('\x01' || little(1, 256) || modulus, modulus)$$, '22P03', 'a digit past n'),
    ($$paillier_sum(paillier, little(1, 256))$$, '22023', 'a modulus with leading zeros'),
    ($$paillier_sum(paillier, set_byte(modulus, 1, seq::integer))$$, '22023', 'a changing modulus')
) AS cases (call, state, problem);

SELECT finish();
