"""Terms: the encrypted columns that the server can filter, sort, group and add."""
