"""Evaluating parts of a query on the private PostgreSQL."""
