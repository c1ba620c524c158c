"""DB-API 2.0, shaped like psycopg 3."""
