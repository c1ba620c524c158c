CREATE FUNCTION bulla.node_id(device integer, epoch bigint, height integer) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (device::bigint << 38) | (epoch << 6) | height;
COMMENT ON FUNCTION bulla.node_id IS 'the id of the node of this height that ends at this epoch';

CREATE FUNCTION bulla.peak_ids(device integer, epochs bigint) RETURNS bigint[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN ARRAY(SELECT bulla.node_id(device, (epochs >> height << height) - 1, height)
             FROM generate_series(31, 0, -1) height WHERE (epochs >> height) & 1 = 1);
COMMENT ON FUNCTION bulla.peak_ids IS 'the peaks of a history of this many epochs, highest first';

CREATE FUNCTION bulla.node_epochs(id bigint) RETURNS int8range
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN int8range(((id >> 6) & 4294967295) + 1 - (1::bigint << (id & 63)::integer),
                 ((id >> 6) & 4294967295) + 1);
COMMENT ON FUNCTION bulla.node_epochs IS 'the epochs that a node covers';
