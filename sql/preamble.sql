\echo Use "CREATE EXTENSION bulla" or "ALTER EXTENSION bulla UPDATE" to load this file. \quit

GRANT USAGE ON SCHEMA bulla TO PUBLIC;
