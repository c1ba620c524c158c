"""Recognising fast plans and narrowing scans, from the plan that the private PostgreSQL shows.

Nothing here evaluates SQL or does I/O. Whatever is not recognised is left to a wider scan.
"""
