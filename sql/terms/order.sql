-- mOPE. Rows hold only tokens; an ordered term's dictionary gives each token a code that rises
-- with its value. A token waits in the dictionary's pending table until a key holder places it.
--
-- The entries also form a B-tree without pointers. A node is a run of entries of one level with no
-- entry of a higher level among them, and holds at most 10.

CREATE FUNCTION bulla.order_create(dictionary text, records regclass, term name) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($sql$
        CREATE TABLE bulla_data.%1$I (
            token bytea PRIMARY KEY, code bigint NOT NULL, level smallint NOT NULL);
        CREATE INDEX ON bulla_data.%1$I (code);
        CREATE INDEX ON bulla_data.%1$I (level, code);
        CREATE TABLE bulla_data.%2$I (token bytea NOT NULL);
        CREATE INDEX ON bulla_data.%2$I (token)
    $sql$, dictionary, dictionary || '_pending');
    PERFORM bulla.order_watch(dictionary, records, term);
END $$;
COMMENT ON FUNCTION bulla.order_create IS
    'internal: makes the dictionary of an empty column of order terms';

CREATE FUNCTION bulla.order_watch(dictionary text, records regclass, term name) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event text;
BEGIN
    FOREACH event IN ARRAY '{insert,update}'::text[] LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON %s REFERENCING NEW TABLE AS written
             FOR EACH STATEMENT EXECUTE FUNCTION bulla.order_notice(%L, %L)',
            dictionary || '_' || event, event, records, dictionary, term);
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.order_watch IS
    'internal: has the order terms that are written from now on noticed';

CREATE FUNCTION bulla.order_drop(dictionary text, records regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF records IS NOT NULL THEN
        EXECUTE format('DROP TRIGGER IF EXISTS %2$I ON %1$s; DROP TRIGGER IF EXISTS %3$I ON %1$s',
                       records, dictionary || '_insert', dictionary || '_update');
    END IF;
    EXECUTE format('DROP TABLE IF EXISTS bulla_data.%I, bulla_data.%I',
                   dictionary, dictionary || '_pending');
END $$;
COMMENT ON FUNCTION bulla.order_drop IS 'internal: undoes order_create';

-- Entries are never removed, so every token of a visible row is placed or pending. The pending
-- table has no unique index, on which writers would wait for each other.
CREATE FUNCTION bulla.order_notice() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($sql$
        INSERT INTO bulla_data.%2$I
        SELECT token FROM (SELECT DISTINCT %3$I AS token FROM written) AS new
        WHERE token IS NOT NULL
          AND NOT EXISTS (SELECT FROM bulla_data.%1$I AS placed WHERE placed.token = new.token)
    $sql$, TG_ARGV[0], TG_ARGV[0] || '_pending', TG_ARGV[1]);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION bulla.order_notice IS 'internal: trigger that lists new order terms as pending';

CREATE FUNCTION bulla.order_lock(dictionary text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'placing order terms needs isolation level READ COMMITTED'
            USING ERRCODE = 'invalid_transaction_state';
    END IF;
    EXECUTE format('LOCK TABLE bulla_data.%I IN SHARE ROW EXCLUSIVE MODE', dictionary);
END $$;
COMMENT ON FUNCTION bulla.order_lock IS
    'internal: keeps out other placers, but no reader or writer of rows';

CREATE FUNCTION bulla.order_code(dictionary text, token bytea) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    code bigint;
BEGIN
    EXECUTE format('SELECT code FROM bulla_data.%I WHERE token = $1', dictionary)
        INTO code USING token;
    IF code IS NULL THEN
        RAISE 'token is not in dictionary "%"', dictionary USING ERRCODE = 'no_data_found';
    END IF;
    RETURN code;
END $$;
COMMENT ON FUNCTION bulla.order_code IS 'internal: the code that a placed token has now';

-- The bounds are tokens, not codes, so a search keeps no state and survives rebalancing.
CREATE FUNCTION bulla.order_node(dictionary text, low bytea, high bytea, k integer DEFAULT 10)
RETURNS bytea[] LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    node bytea[];
BEGIN
    IF k IS NULL OR k NOT BETWEEN 1 AND 10000 THEN
        RAISE 'k must be from 1 to 10000' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- The highest levels that fit in k whole, or else the start of the highest.
    EXECUTE format($sql$
        SELECT array_agg(token ORDER BY code) FROM (
            SELECT token, code, count(*) OVER down AS needed, rank() OVER down AS rank,
                   row_number() OVER (ORDER BY level DESC, code) AS position
            FROM generate_series(0, (SELECT max(level) FROM bulla_data.%1$I)) AS wanted,
            LATERAL (SELECT * FROM bulla_data.%1$I WHERE level = wanted AND code > $1 AND code < $2
                     ORDER BY code LIMIT $3 + 1) AS entry
            WINDOW down AS (ORDER BY level DESC)
        ) AS entry WHERE needed <= $3 OR (rank = 1 AND position <= $3)
    $sql$, dictionary) INTO node
    USING coalesce(bulla.order_code(dictionary, low), -1),
          coalesce(bulla.order_code(dictionary, high), 1::bigint << 62), k;
    RETURN coalesce(node, '{}');
END $$;
COMMENT ON FUNCTION bulla.order_node IS
    'up to k rising tokens that divide those strictly between two others; NULL is no bound';

-- Order maintenance after Bender, Cole, Demaine, Farach-Colton and Zito: spread out the smallest
-- aligned range around a code that is sparse enough, which recodes O(log n) entries amortized.
CREATE FUNCTION bulla.order_spread(dictionary text, around bigint) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first bigint;
    size bigint;
    entries bigint;
BEGIN
    FOR bits IN 8..62 BY 3 LOOP
        first := around >> bits << bits;
        size := 1::bigint << bits;
        EXECUTE format('SELECT count(*) FROM bulla_data.%I WHERE code >= $1 AND code < $1 + $2',
                       dictionary) INTO entries USING first, size;
        EXIT WHEN entries < 1.4::float8 ^ bits;
    END LOOP;
    EXECUTE format($sql$
        UPDATE bulla_data.%1$I AS entry SET code = $1 + ranked.rank * $3
        FROM (SELECT token, row_number() OVER (ORDER BY code) AS rank FROM bulla_data.%1$I
              WHERE code >= $1 AND code < $1 + $2) AS ranked
        WHERE entry.token = ranked.token
    $sql$, dictionary) USING first, size, size / (entries + 1);
END $$;
COMMENT ON FUNCTION bulla.order_spread IS 'internal: makes room on both sides of a code';

-- Splits full nodes from the leaf that holds a new code upwards.
CREATE FUNCTION bulla.order_split(dictionary text, new_code bigint) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    codes bigint[];
    low bigint;
    high bigint;
BEGIN
    FOR node_level IN 0..62 LOOP
        EXECUTE format($sql$
            SELECT low, high, ARRAY(
                SELECT code FROM bulla_data.%1$I WHERE level = $1 AND code > coalesce(low, -1)
                AND code < coalesce(high, 1::bigint << 62) ORDER BY code)
            FROM (SELECT
                max((SELECT max(code) FROM bulla_data.%1$I WHERE level = up AND code < $2)) AS low,
                min((SELECT min(code) FROM bulla_data.%1$I WHERE level = up AND code > $2)) AS high
                FROM generate_series($1 + 1, (SELECT max(level) FROM bulla_data.%1$I)) AS up
            ) AS parents
        $sql$, dictionary) INTO low, high, codes USING node_level, new_code;
        EXIT WHEN cardinality(codes) <= 10;
        -- Values that only rise or only fall leave full nodes behind them.
        new_code := codes[CASE WHEN high IS NULL AND new_code = codes[11] THEN 10
                               WHEN low IS NULL AND new_code = codes[1] THEN 2 ELSE 6 END];
        EXECUTE format('UPDATE bulla_data.%I SET level = level + 1 WHERE code = $1', dictionary)
            USING new_code;
    END LOOP;
END $$;
COMMENT ON FUNCTION bulla.order_split IS
    'internal: keeps the search tree balanced after an insertion';

CREATE FUNCTION bulla.order_place(
    dictionary text, token bytea, low bytea, high bytea, k integer DEFAULT 10
) RETURNS bytea[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stride CONSTANT bigint := 1::bigint << 32;
    node bytea[];
    placed boolean;
    below bigint;
    above bigint;
BEGIN
    PERFORM bulla.order_lock(dictionary);
    EXECUTE format('SELECT EXISTS (SELECT FROM bulla_data.%I WHERE token = $1)', dictionary)
        INTO placed USING token;
    IF NOT placed THEN
        node := bulla.order_node(dictionary, low, high, k);
        IF cardinality(node) > 0 THEN
            RETURN node;
        END IF;
        LOOP
            below := coalesce(bulla.order_code(dictionary, low), -1);
            above := coalesce(bulla.order_code(dictionary, high), 1::bigint << 62);
            IF below >= above THEN
                RAISE 'the low token is not below the high one'
                    USING ERRCODE = 'invalid_parameter_value';
            END IF;
            EXIT WHEN above - below > 1;
            PERFORM bulla.order_spread(dictionary, greatest(below, 0));
        END LOOP;
        -- At either end a fixed step, since halving would run out after 62 rising values.
        below := CASE WHEN above - below <= 2 * stride OR (low IS NULL) = (high IS NULL)
                      THEN below + (above - below) / 2
                      WHEN high IS NULL THEN below + stride ELSE above - stride END;
        EXECUTE format('INSERT INTO bulla_data.%I VALUES ($1, $2, 0)', dictionary)
            USING token, below;
        PERFORM bulla.order_split(dictionary, below);
    END IF;
    EXECUTE format('DELETE FROM bulla_data.%I WHERE token = $1', dictionary || '_pending')
        USING token;
    RETURN '{}';
END $$;
COMMENT ON FUNCTION bulla.order_place IS
    'one round of placing a token known to lie between two others: the next node, empty when done';

CREATE FUNCTION bulla.order_rebuild(dictionary text, tokens bytea[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    left_out boolean;
BEGIN
    PERFORM bulla.order_lock(dictionary);
    EXECUTE format($sql$
        WITH old AS (DELETE FROM bulla_data.%I RETURNING token)
        SELECT EXISTS (SELECT token FROM old EXCEPT SELECT unnest($1))
    $sql$, dictionary) INTO left_out USING tokens;
    IF left_out THEN
        RAISE 'the tokens must include all that are placed'
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    -- Nodes of 9 have room to grow, and the codes leave a quarter of their range at each end.
    EXECUTE format($sql$
        INSERT INTO bulla_data.%1$I
        SELECT token, (1::bigint << 60) + rank * ((1::bigint << 61) / (cardinality($1) + 1)),
               length(rank::text) - length(rtrim(rank::text, '0'))
        FROM unnest($1) WITH ORDINALITY AS sorted (token, rank)
    $sql$, dictionary) USING tokens;
    EXECUTE format($sql$
        DELETE FROM bulla_data.%2$I AS pending USING bulla_data.%1$I AS placed
        WHERE pending.token = placed.token
    $sql$, dictionary, dictionary || '_pending');
END $$;
COMMENT ON FUNCTION bulla.order_rebuild IS 'places many tokens at once, given all in rising order';
