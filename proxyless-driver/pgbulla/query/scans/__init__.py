"""The plans: the ways to give one scan of the private PostgreSQL its checked rows."""
