"""Terms: the encrypted columns that the server can filter, sort, group and add."""

from pgbulla.terms.declare import OPTIONS, SUMS, TOKENS, Term, declare, describe

__all__ = ["OPTIONS", "SUMS", "TOKENS", "Term", "declare", "describe"]
