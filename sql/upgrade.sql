-- The part of the upgrade scripts that is written by hand. All the other sources follow it, with
-- CREATE OR REPLACE, so it only clears away what they cannot replace: a function that is gone, or
-- whose arguments or result changed. It runs for every older release, so say IF EXISTS.
--
-- Leave bulla_data to bulla.migrate(): a table made here would belong to the extension, and pg_dump
-- would leave out its rows.

DROP TRIGGER IF EXISTS obey ON bulla.door;
DROP FUNCTION IF EXISTS bulla.obey();
DROP FUNCTION IF EXISTS bulla.signed_counts(text, bigint);
DROP FUNCTION IF EXISTS bulla.ask_every_shard(text, text), bulla.find_table(text);
