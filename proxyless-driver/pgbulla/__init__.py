"""Ordinary SQL, with checked answers, over encrypted sensor data in PostgreSQL."""
