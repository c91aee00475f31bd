"""What the rules are given: the sites of each file and the runs that reached them."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from freezelint.files.source import Source
from freezelint.locations import Location
from freezelint.records.sites import FileScan, Site
from freezelint.records.trace import Trace, site_id


@dataclass(eq=False)
class Run:
    script: str
    trace: Trace
    label: str = ""
    """The options or hint that set this run apart, as a message names them."""
    is_default: bool = True
    """False when freezelint chose the options itself."""
    is_alone: bool = False
    """It builds one class, or calls one function, from its defaults."""
    is_changed: bool = False
    """freezelint changed an option, or left out the script."""
    is_improvised: bool = False
    """Those changes may not go together, so the state of training says nothing about a real run."""
    hints: list[str] = field(default_factory=list)
    """For a run with a model hint, all the models that hints give for its sites."""
    config: str = ""
    """The config file that freezelint picked for it, from perhaps many."""
    extended: list[str] = field(default_factory=list)
    """The project's own command line, if freezelint added options to it."""

    @property
    def is_hinted(self) -> bool:
        return bool(self.hints)

    @property
    def is_binding(self) -> bool:
        """The user asked for this very model, so a site that selects nothing in it fails."""
        return self.is_default and len(self.hints) < 2

    @property
    def condition(self) -> str:
        # sacred's own word for its options is `with`.
        return f" with {self.label.removeprefix('with ')}" if self.label else ""


@dataclass
class Evidence:
    root: str
    targets: list[str]
    """The files whose sites are all reported, reached or not."""
    scan: Callable[[str], FileScan]
    source: Callable[[str], Source]
    runs: list[Run] = field(default_factory=list)
    reaching: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each file, the scripts that may reach it."""
    cut_off: list[str] = field(default_factory=list)
    """Files that a named script imports, when it got to none of their sites or did not run to its end."""
    project_files: Callable[[], list[str]] = list
    """Its code and its configs, checked or not."""
    vendored: dict[str, str] = field(default_factory=dict)
    """The folders that hold a copy of a library and that the user did not point into, with the library's name."""
    not_run: str | None = None
    """Why scripts were not rehearsed."""

    @cached_property
    def _sites(self) -> dict[str, dict[str, Site]]:
        return {}

    def site(self, path: str, key: str) -> Site | None:
        """None if the file has changed since it ran."""
        if path not in self._sites:
            self._sites[path] = {site.key: site for site in self.scan(path).sites}
        return self._sites[path].get(key)

    def copy_holding(self, path: str) -> str | None:
        """The folder of a vendored library."""
        return next((folder for folder in self.vendored if path.startswith(folder + os.sep)), None)

    def settled(self) -> set[str]:
        """The sites (`path site`) that met a model in some run."""
        found: set[str] = set()
        for trace in (run.trace for run in self.runs):
            found.update(trace.dismissed, (site_id(use.path, use.site) for use in trace.uses))
            found.update(site_id(use.path, use.site) for use in trace.paths)
        return found

    def reached(self) -> set[str]:
        return {site for run in self.runs for site in run.trace.reached()}

    def text(self, location: Location) -> str:
        return self.source(location.path).segment(location.span)
