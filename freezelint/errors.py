"""What ends a check early."""


class UsageError(Exception):
    """Bad arguments, settings or environment. The command prints the message and exits with status 2."""


class Superseded(BaseException):
    """A workspace's `progress` raises it to give up a check. The rehearsals end, and the preloaded worker stays."""
