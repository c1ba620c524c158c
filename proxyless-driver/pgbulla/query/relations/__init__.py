"""Views and reference tables, as the private PostgreSQL has them.

A view is an ordinary view there. A reference table is two relations. The one with its name is a
stored table with its keys, defaults and checks, so the catalogue shows them and the parser knows
them. No query reads that one: the wrapper plans its foreign twin in its place, which pulls the
rows of the query's snapshot. Only a writer puts rows in the stored table, for its own statements.

A statement that changes either kind runs in a private transaction that is rolled back. What it did
is read from the catalogue, or noted by triggers, and kept in a draft until the commit.
"""
