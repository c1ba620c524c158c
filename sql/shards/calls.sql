-- postgres_fdw calls no function on another server, but it does send aggregates and inserts there.
-- So a coordinator reaches each shard through a call table: a foreign table on a view of one row. A
-- call is a function's name and its arguments, in JSON. To read, the coordinator passes it to the
-- aggregate bulla.answer over the call table. To write, it inserts it, and a trigger on the shard
-- runs it. Both use the connection and the snapshot that its queries on the shard's records use.

CREATE FUNCTION bulla.whereabouts() RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_array(extract(epoch FROM pg_postmaster_start_time()), current_database());
COMMENT ON FUNCTION bulla.whereabouts IS
    'internal: tells this database from those that it talks to';

-- Stored foreign tables name this view, and have its name in theirs, so the name cannot change.
CREATE VIEW bulla.door AS SELECT bulla.whereabouts() AS here, NULL::jsonb AS call;
COMMENT ON VIEW bulla.door IS
    'internal: where a shard takes its coordinator''s calls, with the caller''s rights';
GRANT SELECT, INSERT ON bulla.door TO PUBLIC;

CREATE FUNCTION bulla.call_table(table_id integer, shard integer) RETURNS text
LANGUAGE sql STABLE STRICT RETURN format('door_%s_%s', table_id, shard);
COMMENT ON FUNCTION bulla.call_table IS
    'internal: the name in bulla_data of the call table for a shard';

CREATE FUNCTION bulla.make_call(function text, arguments jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('version', bulla.extension_version(), 'function', function,
                          'arguments', arguments);
COMMENT ON FUNCTION bulla.make_call IS
    'internal: a call of a function of the schema bulla, as a shard takes it';

CREATE FUNCTION bulla.run_call(call jsonb, allowed text) RETURNS json
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    arguments text;
    answer json;
BEGIN
    PERFORM bulla.check_version('coordinator', call ->> 'version'), bulla.check_format();
    SELECT string_agg(format($sql$(SELECT x FROM jsonb_to_record(jsonb_build_object('x', $1 -> %s))
                                   AS given (x %s))$sql$, place - 1, type::regtype),
                      ', ' ORDER BY place)
    INTO arguments FROM pg_proc, unnest(proargtypes) WITH ORDINALITY AS argument (type, place)
    WHERE pronamespace = 'bulla'::regnamespace AND proname = (call ->> 'function')::name
      AND proname ~ allowed;
    IF arguments IS NULL THEN
        RAISE invalid_parameter_value
        USING MESSAGE = format('a shard takes no such call as "%s"', call ->> 'function');
    END IF;
    EXECUTE format('SELECT json_agg(result) FROM bulla.%I(%s) result', call ->> 'function', arguments)
    INTO answer USING call -> 'arguments';
    RETURN coalesce(answer, '[]');
END $$;
COMMENT ON FUNCTION bulla.run_call IS
    'internal: runs a call whose function matches a pattern; returns its rows';

CREATE FUNCTION bulla.answer_step(state json, here jsonb, call jsonb) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF here <> bulla.whereabouts() THEN
        RAISE fdw_error USING MESSAGE = 'the foreign server of a shard needs the option extensions ''bulla''';
    END IF;
    RETURN bulla.run_call(call, '^(prove_.*|count_records|lingering|sizes|unpacked_leaves)$');
END $$;
COMMENT ON FUNCTION bulla.answer_step IS 'internal: transition function of bulla.answer';

CREATE AGGREGATE bulla.answer(here jsonb, call jsonb) (SFUNC = bulla.answer_step, STYPE = json);
COMMENT ON AGGREGATE bulla.answer(jsonb, jsonb) IS
    'internal: over a call table: the rows of a prover on its shard';

CREATE FUNCTION bulla.run_inserted_call() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    PERFORM bulla.run_call(NEW.call, '^(accept|accept_packs|add_term|delete_epochs|enrol_all'
        '|(start|finish|abandon)_packing|pack_leaves|set_packed|shard_.*)$');
    RETURN NEW;
END $$;
COMMENT ON FUNCTION bulla.run_inserted_call IS
    'internal: trigger that runs the calls that a coordinator inserts';
CREATE TRIGGER run_call INSTEAD OF INSERT ON bulla.door
FOR EACH ROW EXECUTE FUNCTION bulla.run_inserted_call();

CREATE FUNCTION bulla.tell_shard(table_id integer, shard integer, function text, arguments jsonb)
RETURNS void LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('INSERT INTO bulla_data.%I (call) VALUES ($1)', bulla.call_table(table_id, shard))
    USING bulla.make_call(function, arguments);
END $$;
COMMENT ON FUNCTION bulla.tell_shard IS
    'internal: changes a shard, which commits just before this transaction';

-- One statement, so that the shards work at the same time.
CREATE FUNCTION bulla.ask_shards(table_id integer, prover text, shards integer[], arguments jsonb[])
RETURNS SETOF json LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY EXECUTE (
        SELECT string_agg(format('SELECT bulla.answer(here, $1[%s]) FROM bulla_data.%I',
                                 place, bulla.call_table(table_id, shard)), ' UNION ALL ')
        FROM unnest(shards) WITH ORDINALITY AS asked (shard, place))
    USING ARRAY(SELECT bulla.make_call(prover, each) FROM unnest(arguments) each);
END $$;
COMMENT ON FUNCTION bulla.ask_shards IS
    'internal: the rows of a prover on each shard, given its arguments there';

CREATE FUNCTION bulla.ask_every_shard(table_name text, prover text) RETURNS SETOF json
LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT bulla.ask_shards(t.id, prover, ARRAY(SELECT generate_series(0, t.shards - 1)),
                            array_fill(jsonb_build_array(table_name), ARRAY[t.shards]))
    FROM bulla.find_table(table_name) t;
END;
COMMENT ON FUNCTION bulla.ask_every_shard IS
    'internal: the rows, on each shard, of a prover that takes a table';

CREATE FUNCTION bulla.shard_of(table_id integer, device integer) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT shard FROM bulla_data.roster r WHERE (r.table_id, r.device) = ($1, $2));
END $$;
COMMENT ON FUNCTION bulla.shard_of IS 'internal: the shard that owns a device, counting from 0';

CREATE FUNCTION bulla.scatter(table_name text, prover text, ids bigint[], more jsonb DEFAULT '[]')
RETURNS SETOF json LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record := bulla.find_table(table_name);
BEGIN
    RETURN QUERY
    SELECT bulla.ask_shards(t.id, prover, array_agg(shard), array_agg(arguments))
    FROM (SELECT shard, jsonb_build_array(table_name, array_agg(id)) || more AS arguments
          FROM unnest(ids) id, bulla.shard_of(t.id, bulla.node_device(id)) shard
          WHERE shard IS NOT NULL GROUP BY shard) calls;
END $$;
COMMENT ON FUNCTION bulla.scatter IS
    'internal: runs a prover that takes a table, ids of nodes and more on the shards that own '
    'those nodes';

CREATE FUNCTION bulla.tell_shards(table_name text, function text, arguments jsonb) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bulla.tell_shard(t.id, shard, function, jsonb_build_array(table_name) || arguments)
    FROM bulla.find_table(table_name) t, generate_series(0, t.shards - 1) shard;
END $$;
COMMENT ON FUNCTION bulla.tell_shards IS
    'internal: calls a function with a table and more on all its shards';
