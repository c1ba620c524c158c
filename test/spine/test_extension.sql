SELECT plan(2);

SELECT is_empty($$
    SELECT oid::regprocedure FROM pg_proc
    WHERE pronamespace = 'bulla'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL
$$, 'every function has a comment');

SELECT is_empty($$
    SELECT oid::regprocedure FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace AND prosecdef
$$, 'every function runs with its caller''s rights');

SELECT finish();
