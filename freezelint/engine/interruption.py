"""A request to stop, after which a check starts nothing more and reports what it has."""

from dataclasses import dataclass


@dataclass
class Interruption:
    has_something_to_report: bool = False
    """Set by the check, once it has asked for its first trace."""
    is_requested: bool = False
    """Set by whoever started it, as from a signal handler."""
