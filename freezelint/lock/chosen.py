"""The jobs that `show` and `lock` concern when they are given configs, recipes or launch scripts."""

import os
from typing import TYPE_CHECKING

from freezelint.engine.plan import Planner
from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.jobs.focus import files_of, runs_in_focus
from freezelint.jobs.planned import Planned
from freezelint.lock.entries import is_inside

if TYPE_CHECKING:
    from freezelint.configs.recipe_jobs import FoundJob


def script_jobs_in(planner: Planner, paths: list[str]) -> list[Planned]:
    """Those that the launch scripts in these files or folders start, or that read a config there."""
    launch_files = {path for launch in planner.launches.all for path in files_of(launch)}
    files = dict.fromkeys([*planner.named_files, *_configs(planner), *sorted(launch_files)])
    planner.focus = [file for file in files if any(is_inside(file, path) for path in paths)]
    return [planned for planned in runs_in_focus(planner, []) if planned.is_job]


def framework_jobs_in(planner: Planner, paths: list[str]) -> "list[FoundJob]":
    """Those whose recipe or launch line lies in these files or folders."""
    configs = [file for file in _configs(planner) if any(is_inside(file, path) for path in paths)]
    launches = [launch for launch in planner.launches.all if launch.framework]
    if not configs and not launches:
        return []
    from freezelint.configs.recipe_jobs import framework_jobs

    found = framework_jobs(planner.settings.root, configs, planner.project_files(), planner.scans, launches)
    files = ((each, (each.job.recipe, each.job.found_at.path)) for each in found)
    return [each for each, own in files if any(is_inside(file, path) for file in own for path in paths)]


def not_read_by(planner: Planner, plan: list[Planned], found: "list[FoundJob]") -> "list[FoundJob]":
    """A recipe that one of the project's scripts takes belongs to that script's job."""
    read = {path for trace in planner.traces(plan) if trace for path in trace.inputs.files} if found else set()
    return [each for each in found if each.document or each.job.recipe not in read]


def no_job_in(path: str) -> str:
    return (
        f"no job was found for {os.path.relpath(path)}; "
        "name the script that uses it, with its arguments after `--`, or see `freezelint jobs`"
    )


def _configs(planner: Planner) -> list[str]:
    files = dict.fromkeys([*planner.project_files(), *planner.named_files])
    return [path for path in files if has_suffix(path, CONFIG_SUFFIXES)]
