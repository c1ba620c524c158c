-- The server cannot open an object, and the manifest leads to the hash of each.
CREATE FUNCTION bulla.create_objects() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CREATE TABLE bulla_data.objects (hash bytea PRIMARY KEY, body bytea NOT NULL);
    ALTER TABLE bulla_data.objects ALTER body SET STORAGE EXTERNAL;
    PERFORM bulla.copy_grants('bulla_data.manifest', 'bulla_data.objects', 'SELECT', 'SELECT');
    PERFORM bulla.copy_grants('bulla_data.manifest', 'bulla_data.objects', 'INSERT',
                              'INSERT, DELETE');
END $$;
COMMENT ON FUNCTION bulla.create_objects IS
    'internal: makes the table of objects that the manifest points to, for the manifest''s roles';
