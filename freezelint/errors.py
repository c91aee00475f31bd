"""Faults that the user can act on."""


class UsageError(Exception):
    """Bad arguments, settings or environment. The command prints the message and exits with status 2."""
