CREATE FUNCTION bulla.gateway_setup() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(bulla.table_lock_key(), -1);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'bulla_data' AND tablename = 'pending') THEN
        RETURN;
    END IF;
    CREATE TABLE bulla_data.pending (
        table_id integer,
        device integer,
        public_key bytea NOT NULL,  -- the roster's when the frames came
        next_seq bigint NOT NULL,   -- every record before it is sealed or pending
        charged bigint NOT NULL,    -- at least the bytes that are pending
        PRIMARY KEY (table_id, device)
    ) WITH (fillfactor = 50);
    CREATE TABLE bulla_data.pending_records (
        table_id integer,
        device integer,
        seq bigint,
        body bytea NOT NULL,
        PRIMARY KEY (table_id, device, seq)
    );
    CREATE TABLE bulla_data.pending_parts (
        table_id integer,
        device integer,
        epoch bigint,
        place smallint,  -- in the bundle: 0 for the seal, and a node's height plus 1
        body bytea NOT NULL,
        PRIMARY KEY (table_id, device, epoch, place)
    );
    CREATE TABLE bulla_data.rounds (
        table_id integer,
        period bigint,
        round integer NOT NULL,  -- the coordinator's, which counts unsealed records too
        PRIMARY KEY (table_id, period)
    );
    CREATE TABLE bulla_data.set_aside (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        at timestamptz NOT NULL DEFAULT now(),
        source text NOT NULL,
        reason text NOT NULL,
        detail text NOT NULL,
        size integer NOT NULL,
        frame bytea NOT NULL  -- its start, if it is long
    );
END $$;
COMMENT ON FUNCTION bulla.gateway_setup IS
    'internal: creates the gateways'' tables, unless they are there';
