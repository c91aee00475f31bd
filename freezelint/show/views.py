"""What `show` has to say about one run, whatever the format."""

from dataclasses import dataclass
from functools import cached_property

from freezelint.credentials import masked_arguments
from freezelint.engine.plan import Planner
from freezelint.files.source import has_suffix
from freezelint.lock.beginning import Beginning, beginning_of
from freezelint.records.state import Model, Start
from freezelint.show.matching import Match, try_pattern
from freezelint.show.nodes import Leaf, grow, leaves_of
from freezelint.show.outline import Part, outline


@dataclass
class ModelView:
    script: str
    start: Start
    model: Model
    leaves: list[Leaf]
    top: Part
    match: Match | None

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

    @property
    def has_answer(self) -> bool:
        """There is a model, and the pattern, if any, matches in one."""
        return any(not view.match or view.match.names for view in self.models)


def views_of(planner: Planner, depth: int | None, pattern: str | None, dialect: str) -> list[View]:
    """One for each set of arguments that the named script has."""
    views = []
    for run in planner.run(planner.own_runs(planner.named[0])):
        beginning, models = beginning_of(run.trace), []
        for start, model in beginning.models:
            leaves = leaves_of(beginning.state, start, model)
            match = None if pattern is None else try_pattern(pattern, dialect, model.tree, leaves)
            models.append(ModelView(run.script, start, model, leaves, outline(grow(model, leaves), depth), match))
        views.append(View(run.script, masked_arguments(planner.jobs[run].arguments), beginning, models))
    return views
