"""A rehearsal that is to be made, and what its trace will count for."""

from collections.abc import Callable
from dataclasses import dataclass

from freezelint.locations import Location
from freezelint.records.certainty import Basis
from freezelint.records.job import Job
from freezelint.records.trace import Trace


@dataclass
class Planned:
    job: Job
    label: str = ""
    basis: Basis = Basis.REQUESTED
    is_named: bool = False
    """The user named its file, so it goes ahead without confinement."""
    name: str = ""
    """Of its set of arguments in the settings."""
    hints: tuple[str, ...] = ()
    narrowed: Callable[[Trace], Trace] | None = None
    """Gives the part of its trace that the run speaks for."""
    found_at: Location | None = None
    """The launch line, the config, the setting or the script that shows it to be a job."""
    is_job: bool = False
    """The project really trains this way. Other runs only help to judge."""
    is_asked_for: bool = False
    """The command line, the settings or the lock name this very job."""
    is_found: bool = False
    """It comes from a launch line or a config file."""
    towards: tuple[str, ...] = ()
    """For a further run, the sites that it is made for."""
    own_configs: tuple[str, ...] = ()
    """The patterns in these files are meant for this job's model alone."""
