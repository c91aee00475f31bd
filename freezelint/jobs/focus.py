"""The jobs that concern the launch scripts and configs which a check names, when it does not name their scripts."""

from typing import TYPE_CHECKING

from freezelint.files.source import CONFIG_SUFFIXES, has_suffix
from freezelint.jobs.planned import Planned
from freezelint.jobs.witnesses import as_witness
from freezelint.records.launch import Launch
from freezelint.records.trace import Trace

if TYPE_CHECKING:
    from freezelint.engine.plan import Planner


def runs_in_focus(planner: "Planner", checked: list[str]) -> list[Planned]:
    """The jobs of the `checked` scripts are planned already."""
    focus = set(planner.focus)
    launches = [each for each in planner.launches.all if not focus.isdisjoint(files_of(each))] if focus else []
    scripts = [each.script for each in launches if each.script and planner.is_worth_launching(each.script)]
    if any(has_suffix(path, CONFIG_SUFFIXES) for path in focus):
        scripts += planner.training_scripts()
    lines = {each.found_at for each in launches}
    chosen, others, traces = [], [], []
    for planned in planner.finder.runs_of([script for script in scripts if script not in checked]):
        trace = planner.trace(planned) or Trace()
        if planned.found_at in lines or not focus.isdisjoint([*trace.inputs.files, *planned.own_configs]):
            chosen.append(planned)
            traces.append(trace)
        elif planned.found_at and planned.found_at.path in focus:
            chosen.append(planned)
        else:
            others.append(planned)
    scripts = [planned.job.script for planned in chosen]
    return chosen + [as_witness(each, traces) for each in others if each.job.script in scripts]


def files_of(launch: Launch) -> set[str]:
    """A variable may get its value in a file that the launch script sources."""
    words = [*launch.arguments, *launch.environment.values()]
    places = (piece.written_at for word in words for piece in word.pieces)
    return {launch.found_at.path, *(place.path for place in places if place)}
