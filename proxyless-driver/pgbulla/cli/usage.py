"""A mistake in a command's arguments."""


class UsageError(Exception):
    """The command prints its usage, and exits with 2."""
