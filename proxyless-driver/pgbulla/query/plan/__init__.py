"""Reading the private PostgreSQL's plans, to learn how little of each table a query needs.

Everything here works by allow-lists, and PostgreSQL tests every condition again on the rows that
it gets. So what is not recognised costs time only.
"""
