-- Tokens here are plain big-endian integers, so that SQL can play the key holder.
SELECT plan(18);

CREATE SCHEMA IF NOT EXISTS bulla_data;
CREATE TABLE t (term bytea);
SELECT bulla.order_create('d', 't', 'term');

CREATE FUNCTION place(value integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    own bytea := int4send(value);
    low bytea;
    high bytea;
    node bytea[];
BEGIN
    FOR answered IN 0..20 LOOP
        node := bulla.order_place('d', own, low, high);
        IF node = '{}' THEN
            RETURN answered;
        END IF;
        low := coalesce((SELECT x FROM unnest(node) x WHERE x < own ORDER BY 1 DESC LIMIT 1), low);
        high := coalesce((SELECT x FROM unnest(node) x WHERE x > own ORDER BY 1 LIMIT 1), high);
    END LOOP;
END $$;

CREATE VIEW misplaced AS
SELECT * FROM (SELECT code, lag(code) OVER (ORDER BY token) AS before FROM bulla_data.d) AS pairs
WHERE code <= before;

INSERT INTO t VALUES (int4send(5000)), (int4send(5000)), (NULL);
UPDATE t SET term = int4send(9000) WHERE term IS NULL;
SELECT bag_eq('TABLE bulla_data.d_pending', 'VALUES (int4send(5000)), (int4send(9000))',
              'inserted and updated tokens are pending');
SELECT is(place(5000) + place(9000) + place(9000), 1, 'placing a token again takes no round');
INSERT INTO t VALUES (int4send(5000));
SELECT is_empty('TABLE bulla_data.d_pending', 'placed tokens are not pending');

SELECT cmp_ok(max(place(9000 + i)), '<=', 2, 'rising values') FROM generate_series(1, 80) i;
SELECT cmp_ok(max(place(5000 - i)), '<=', 3, 'falling values') FROM generate_series(1, 80) i;
SELECT cmp_ok(max(place(7000 + (130 - i) * (i % 2 * 2 - 1))), '<=', 3, 'values that close in')
FROM generate_series(1, 130) i;
SELECT is_empty('TABLE misplaced', 'codes rise with values, after running out of room');
SELECT is(count(*), 292::bigint, 'every value has one entry') FROM bulla_data.d;
SELECT is(bulla.order_node('d', int4send(9001), int4send(9004), 500),
          ARRAY[int4send(9002), int4send(9003)], 'a wide node holds all between its bounds');
SELECT is(cardinality(bulla.order_node('d', NULL, NULL, 1)), 1, 'a node keeps to k');

SELECT throws_ok($$SELECT bulla.order_code('d', '')$$, 'P0002', NULL, 'an unknown token');
SELECT throws_ok($$SELECT bulla.order_place('d', '', int4send(9002), int4send(9001))$$, '22023',
                 NULL, 'crossed bounds');
SELECT throws_ok($$SELECT bulla.order_rebuild('d', ARRAY[int4send(1)])$$, '22023', NULL,
                 'a rebuild cannot lose entries');
INSERT INTO t VALUES (int4send(1));
SELECT bulla.order_rebuild('d', array_agg(int4send(i) ORDER BY i)) FROM generate_series(1, 9500) i;
SELECT is_empty('SELECT FROM misplaced UNION ALL SELECT FROM bulla_data.d_pending',
                'a rebuild places everything');
SELECT is(place(0), 4, 'four rounds among 9,500');

CREATE TABLE shard (token bytea);
SELECT bulla.order_watch('d', 'shard', 'token');
INSERT INTO shard VALUES (int4send(1)), (int4send(9999));
SELECT bag_eq('TABLE bulla_data.d_pending', 'VALUES (int4send(9999))',
              'order_notice lists the new tokens of any table that is watched');

BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT throws_ok($$SELECT bulla.order_lock('d')$$, '25000', NULL, 'no placing from a snapshot');
COMMIT;
DROP VIEW misplaced;
SELECT bulla.order_drop('d', 't');
INSERT INTO t VALUES ('');
SELECT hasnt_table('bulla_data', 'd', 'the dictionary is dropped');

SELECT finish();
