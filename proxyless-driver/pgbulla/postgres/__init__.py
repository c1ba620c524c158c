"""PostgreSQL clusters on this machine: the private one that runs queries, and `bulla local`."""
