-- The install script is the files of sql/ that start with a digit, joined in order.
\echo Use "CREATE EXTENSION bulla" to load this file. \quit

GRANT USAGE ON SCHEMA bulla TO PUBLIC;

