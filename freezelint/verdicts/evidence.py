"""What verdicts and rules are given: the sites of each file and the runs that reached them."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from freezelint.locations import Location
from freezelint.records.certainty import Basis
from freezelint.records.findings import JobRow
from freezelint.records.recipe_job import RecipeJob
from freezelint.records.sites import FileScan, Site
from freezelint.records.trace import Trace, site_id


@dataclass(frozen=True, eq=False)
class Run:
    script: str
    trace: Trace
    basis: Basis = Basis.REQUESTED
    label: str = ""
    """The options or hint that set this run apart, as a message names them."""
    is_real: bool = False
    """It is the job itself, under `freezelint run`."""
    is_alone: bool = False
    """It builds one class, or calls one function, from its defaults."""
    is_improvised: bool = False
    """freezelint's changes may not go together, so the state of training says nothing about a real run."""
    hints: tuple[str, ...] = ()
    """For a run with a model hint, all the models that hints give for its sites."""
    own_configs: tuple[str, ...] = ()
    """The patterns in these files are meant for this job's model alone."""
    found_at: Location | None = None
    """The launch line or the config of its job."""

    @property
    def is_requested(self) -> bool:
        return self.basis is Basis.REQUESTED

    @property
    def condition(self) -> str:
        # sacred's own word for its options is `with`.
        return f" with {self.label.removeprefix('with ')}" if self.label else ""


class Parts(Protocol):
    """What the project's code can build. `project/part_index.py` answers from its syntax trees."""

    def where_built(self, word: str) -> Location | None: ...

    def has_class(self, name: str) -> bool: ...

    def where_used(self, name: str) -> Location | None: ...


@dataclass
class Evidence:
    root: str
    targets: list[str]
    """The files whose sites are all reported, reached or not."""
    scan: Callable[[str], FileScan]
    parts: Parts
    runs: list[Run] = field(default_factory=list)
    argument_sets: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """The `scripts` setting."""
    reaching: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each file, the scripts that may reach it."""
    cut_off: list[str] = field(default_factory=list)
    """Files that a named script imports, when it got to none of their sites or did not run to its end."""
    vendored: dict[str, str] = field(default_factory=dict)
    """The folders that hold a copy of a library and that the user did not point into, with the library's name."""
    not_run: str | None = None
    """Why scripts were not rehearsed."""
    bounds: dict[str, str] = field(default_factory=dict)
    """For sites (`path site`) that the search gave up on, the bound that it reached."""
    timed_out: set[str] = field(default_factory=set)
    """The matches that took too long to be tried again."""
    recipe_jobs: list[RecipeJob] = field(default_factory=list)
    """The jobs that a training framework runs."""
    jobs: list[JobRow] = field(default_factory=list)
    searches_cut_short: list[JobRow] = field(default_factory=list)
    unfinished: set[Location | None] | None = None
    """Where the jobs were found whose rehearsals are not among the runs. None once the check is complete."""
    _sites: dict[str, dict[str, Site]] = field(default_factory=dict)

    def site(self, path: str, key: str) -> Site | None:
        """None if the file has changed since it ran."""
        if key not in self._sites.get(path, ()):
            self._sites[path] = {site.key: site for site in self.scan(path).sites}
        return self._sites[path].get(key)

    def copy_holding(self, path: str) -> str | None:
        """The folder of a vendored library."""
        return next((folder for folder in self.vendored if path.startswith(folder + os.sep)), None)

    def answered(self) -> set[str]:
        """The sites (`path site`) that some run brought a model to, or showed to need none."""
        found: set[str] = set()
        for trace in (run.trace for run in self.runs):
            found.update(trace.dismissed, (site_id(use.path, use.site) for use in trace.uses))
            found.update(site_id(use.path, use.site) for use in trace.paths)
        return found

    def reached(self) -> set[str]:
        return {site for run in self.runs for site in run.trace.reached()}
