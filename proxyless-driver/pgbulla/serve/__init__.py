"""`bulla serve`: the private PostgreSQL, kept running for any client."""
