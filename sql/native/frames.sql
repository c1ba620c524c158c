CREATE FUNCTION bulla.read_run(run bytea) RETURNS TABLE (seq bigint, body bytea)
AS 'MODULE_PATHNAME', 'bulla_read_run' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE ROWS 30;
COMMENT ON FUNCTION bulla.read_run IS 'internal: the records in a part of the body of a batch';

CREATE FUNCTION bulla.body_time(body bytea) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'bulla_body_time' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_time IS 'internal: the time in the body of a record frame';

CREATE FUNCTION bulla.body_payload(body bytea) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_body_payload' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_payload IS 'internal: the payload in the body of a record frame';

CREATE FUNCTION bulla.body_term(body bytea, term bigint, scheme integer) RETURNS bytea
AS 'MODULE_PATHNAME', 'bulla_body_term' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bulla.body_term IS 'internal: a term in the body of a record frame, or NULL';
