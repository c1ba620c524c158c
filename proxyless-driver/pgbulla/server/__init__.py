"""All the SQL that is sent to the server. Nothing that comes back from here is checked yet."""
