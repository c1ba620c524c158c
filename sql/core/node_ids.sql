-- A device's epochs are the leaves of its history tree. A node of height h covers 2^h epochs, and is
-- named by the last of them. Its id packs, from the top, the device, that epoch (32 bits) and h (6
-- bits). So ids sort in the order in which a device sends its nodes, and a walk needs no pointers.
--
-- The planner must be able to inline these functions, to find index conditions in them. So none has
-- a SET clause, and none is STRICT unless all that it calls is.

CREATE FUNCTION bulla.node_id(device integer, epoch bigint, height integer) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (device::bigint << 38) | (epoch << 6) | height;
COMMENT ON FUNCTION bulla.node_id IS 'the id of the node of this height that ends at this epoch';

CREATE FUNCTION bulla.node_device(id bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN id >> 38;
COMMENT ON FUNCTION bulla.node_device IS 'internal: the device whose history has this node';

CREATE FUNCTION bulla.node_epoch(id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (id >> 6) & 4294967295;
COMMENT ON FUNCTION bulla.node_epoch IS 'internal: the last epoch that a node covers';

CREATE FUNCTION bulla.node_height(id bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN id & 63;
COMMENT ON FUNCTION bulla.node_height IS 'internal: the height of a node: 0 for a leaf';

CREATE FUNCTION bulla.node_epochs(id bigint) RETURNS int8range
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN int8range(((id >> 6) & 4294967295) + 1 - (1::bigint << (id & 63)::integer),
                 ((id >> 6) & 4294967295) + 1);
COMMENT ON FUNCTION bulla.node_epochs IS 'internal: the epochs that a node covers';

-- Both are one lower. The right child ends at the same epoch, and the left one half the width before.
CREATE FUNCTION bulla.node_children(id bigint) RETURNS bigint[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY[id - 1 - (32::bigint << (id & 63)::integer), id - 1];
COMMENT ON FUNCTION bulla.node_children IS
    'internal: the two children of a node that is not a leaf';

CREATE FUNCTION bulla.node_parent(id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (id | (64::bigint << (id & 63)::integer)) + 1;
COMMENT ON FUNCTION bulla.node_parent IS 'internal: the id that a node''s parent has, or will have';

CREATE FUNCTION bulla.peak_ids(device integer, epochs bigint) RETURNS bigint[]
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN ARRAY(SELECT bulla.node_id(device, (epochs >> height << height) - 1, height)
             FROM generate_series(31, 0, -1) height WHERE (epochs >> height) & 1 = 1);
COMMENT ON FUNCTION bulla.peak_ids IS 'the peaks of a history of this many epochs, highest first';
