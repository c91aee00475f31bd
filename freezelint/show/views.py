"""What `show` has to say about one run, whatever the format."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.errors import UsageError
from freezelint.files.source import has_suffix
from freezelint.jobs.planned import Planned
from freezelint.locations import Location
from freezelint.lock.beginning import Beginning
from freezelint.lock.chosen import framework_jobs_in, no_job_in, not_read_by, script_jobs_in
from freezelint.lock.hinted import beginning_with_hints
from freezelint.records.state import Model, Parameter, Start, State
from freezelint.records.trace import Built
from freezelint.show.lora_targets import LoraTarget, lora_targets
from freezelint.show.matching import Match, try_pattern
from freezelint.show.nodes import Leaf, grow, leaves_of
from freezelint.show.outline import Part, outline
from freezelint.verdicts.remedy import with_pin_remedy

if TYPE_CHECKING:
    from freezelint.configs.recipe_jobs import FoundJob


@dataclass
class ModelView:
    script: str
    start: Start
    model: Model
    leaves: list[Leaf]
    top: Part
    match: Match | None
    lora_targets: list[LoraTarget] | None = None
    """For a model as it is loaded. No script has set its flags, so they say nothing."""

    @property
    def has_flags(self) -> bool:
        return self.lora_targets is None

    @cached_property
    def is_set_in_script(self) -> bool:
        """Then a line's number says enough."""
        places = {leaf.fact.decided_at for leaf in self.leaves}
        return not has_suffix(self.script, ".ipynb") and all(place.path == self.script for place in places if place)

    @cached_property
    def ties(self) -> list[list[str]]:
        """The names of each shared tensor, its first name first."""
        names: dict[int, list[str]] = {}
        for leaf in self.leaves:
            if leaf.is_tied:
                names.setdefault(leaf.identity, []).append(leaf.name)
        return list(names.values())


@dataclass
class View:
    script: str
    arguments: list[str]
    beginning: Beginning
    models: list[ModelView]
    found_at: Location | None = None
    """Its launch line."""

    @property
    def has_answer(self) -> bool:
        """There is a model, and the pattern, if any, matches in one."""
        return any(not view.match or view.match.names for view in self.models)


@dataclass
class Wishes:
    """The options of `show`."""

    depth: int | None
    pattern: str | None
    dialect: str


def views_of(planner: Planner, path: str, wishes: Wishes) -> list[View]:
    """One for each job of a script, a config, a recipe or a launch script."""
    if planner.named:
        every = planner.own_runs(path)
        return _job_views(planner, [planned for planned in every if planned.is_job] or every, wishes)
    plan = script_jobs_in(planner, [path])
    found = not_read_by(planner, plan, framework_jobs_in(planner, [path]))
    if not plan and not found:
        raise UsageError(no_job_in(path))
    return [*_job_views(planner, plan, wishes), *(_recipe_view(planner, each, wishes) for each in found)]


def _recipe_view(planner: Planner, found: "FoundJob", wishes: Wishes) -> View:
    from freezelint.lock.recipes import read_recipe

    reading = read_recipe(found, planner)
    view = pretrained_view(found.job.recipe or found.job.found_at.path, Built(reading.tree, reading.doubt), wishes)
    view.beginning.hint, view.beginning.recipe = reading.hint, reading
    if found.document:
        view.arguments, view.found_at = [*found.job.command.split(), *found.job.arguments], found.job.found_at
    return view


def _job_views(planner: Planner, plan: list[Planned], wishes: Wishes) -> list[View]:
    views = []
    for planned, run in zip(plan, planner.run([replace(each, is_named=True) for each in plan]), strict=True):
        beginning = beginning_with_hints(planner, planned, run.trace)
        models = [_model_view(run.script, beginning.state, *found, wishes) for found in beginning.models]
        found_at = planned.found_at if planned.job.is_launched else None
        views.append(View(run.script, masked_arguments(planned.job.arguments), beginning, models, found_at))
    return views


def pretrained_view(name: str, built: Built, wishes: Wishes) -> View:
    """Of a model as its library loads it, outside any job."""
    reason = with_pin_remedy(built.doubt) if built.doubt else None
    view = View(name, [], Beginning(State(), [], reason), [])
    if built.tree:
        model = Model(built.tree, {str(row.identity): Parameter(True) for row in built.tree.parameters})
        view.models = [_model_view(name, State(), Start(None, [model], [], has_begun=False), model, wishes)]
        view.models[0].lora_targets = lora_targets(built.tree)
    return view


def _model_view(script: str, state: State, start: Start, model: Model, wishes: Wishes) -> ModelView:
    leaves = leaves_of(state, start, model)
    match = None if wishes.pattern is None else try_pattern(wishes.pattern, wishes.dialect, model.tree, leaves)
    return ModelView(script, start, model, leaves, outline(grow(model, leaves), wishes.depth), match)
