-- Making the text that a record holds a literal as: see wrapper/literals.c. Run once, after setup.sql.
SET search_path = bulla_private;

CREATE FUNCTION literal(anyelement) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'bulla_wrapper', 'bulla_literal';

CREATE FUNCTION as_literal(text, example "any") RETURNS text
LANGUAGE c STABLE AS 'bulla_wrapper', 'bulla_as_literal';

-- For each text, its literal or why it has none.
CREATE FUNCTION as_literals(texts text[], type text, OUT literal text, OUT problem text)
RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
    half integer := cardinality(texts) / 2;
    literals text[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT bulla_private.as_literal(unnest($1), NULL::%s))', type)
    INTO literals USING texts;
    RETURN QUERY SELECT unnest(literals), NULL;
EXCEPTION WHEN OTHERS THEN
    IF half = 0 THEN
        RETURN QUERY SELECT NULL, SQLERRM;
    ELSE
        RETURN QUERY SELECT * FROM bulla_private.as_literals(texts[:half], type);
        RETURN QUERY SELECT * FROM bulla_private.as_literals(texts[half + 1:], type);
    END IF;
END $$;
