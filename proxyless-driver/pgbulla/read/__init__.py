"""Fetching, caching and pinning. Whether evidence is accepted is decided in verify/."""
