"""What all probes share: the trace, the program, and what is known of how certain a model is."""

import sys
from collections.abc import Callable
from typing import Any

from freezelint.locations import Location
from freezelint.probes.origins import Origins
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, innermost, take_tree
from freezelint.records.certainty import Cause, Doubt
from freezelint.records.sites import Site
from freezelint.records.trace import Pattern, Trace, WaitingSite, site_id


class Certainty:
    """In a real run everything is certain. A rehearsal overrides these."""

    def of_value(self, value: object) -> Doubt | None:
        """Why a value is not the one that a real run would have."""
        return None

    def of_model(self, model: Any, whole: bool = True) -> Doubt | None:
        """Why a model's names may differ from a real run's. Without `whole`, only its own attributes count."""
        return None

    def of_route(self) -> Doubt | None:
        """Why a real run may not get to the current line."""
        return None

    def unbuilt_parts(self, model: Any) -> list[str]:
        return []

    def ddp_at(self, model: Any) -> str | None:
        """The name of the module that a real run may hold in DDP."""
        return None

    def provenance(self, model: Any) -> tuple[Location | None, str]:
        return None, ""

    def hinted(self, path: str, site: Site, value: Any) -> Any:
        """The model that a hint puts in place of an unknown one."""
        return value


class Recording:
    def __init__(self, program: Program, certainty: Certainty) -> None:
        self.program = program
        self.certainty = certainty
        self.trace = Trace()
        self.origins = Origins(program)
        self.identities = Identities()
        self.progress = 0
        """Counts what was new, so that a rehearsal can tell a sweep from a training loop."""
        self.has_trained = False
        """A real run has taken its first optimizer step."""
        self.reached: set[str] = set()
        self.answered: set[tuple[str, ...]] = set()
        self.passes: Callable[[str], None] = lambda site: None
        """Is told each time that the program passes a site (`path site`)."""
        self._distinct: set[tuple[str, str, str]] = set()
        self._trees_by_model: dict[int, int] = {}
        self._waiting: dict[str, WaitingSite] = {}

    def tree_of(self, model: Any) -> int:
        tree = take_tree(model, self.identities)
        known = self._trees_by_model.get(id(model))
        if known is not None and (self.trace.trees[known].modules, self.trace.trees[known].tensors) == (
            tree.modules,
            tree.tensors,
        ):
            return known
        core = innermost(model)
        tree.built_at, tree.built_from = self.certainty.provenance(core)
        tree.shipped, tree.unbuilt = self._shipped(core), self.certainty.unbuilt_parts(model)
        tree.ddp_at = self.certainty.ddp_at(model)
        self.trace.trees.append(tree)
        self._trees_by_model[id(model)] = len(self.trace.trees) - 1
        return len(self.trace.trees) - 1

    def note_progress(self, path: str, site: Site, texts: list[str]) -> None:
        met = {(path, site.key, text) for text in texts}
        self.progress += not met <= self._distinct
        self._distinct |= met

    def reach(self, path: str, site: Site) -> None:
        self.reached.add(site_id(path, site.key))

    def note_waiting(
        self, path: str, site: Site, doubt: Doubt, patterns: list[Pattern] | None = None, argument: str = ""
    ) -> None:
        self.reach(path, site)
        if doubt.cause is Cause.FORWARD_PASS and site_id(path, site.key) in self.trace.dismissed:
            return
        key = f"{site_id(path, site.key)} {argument}"
        if key not in self._waiting:
            self._waiting[key] = WaitingSite(path, site.key, doubt, argument=argument)
            self.trace.waiting.append(self._waiting[key])
        known = self._waiting[key].patterns
        known += [pattern for pattern in patterns or () if pattern not in known]

    def dismiss(self, path: str, site: Site) -> None:
        self.reach(path, site)
        if site_id(path, site.key) not in self.trace.dismissed:
            self.trace.dismissed.append(site_id(path, site.key))

    def _shipped(self, model: Any) -> list[str]:
        shipped = []
        for name in ("no_weight_decay", "no_weight_decay_keywords"):
            method = getattr(type(model), name, None)
            module = sys.modules.get(getattr(method, "__module__", ""))
            if module and module.__name__.startswith("timm.") and module.__file__ not in self.program.files:
                shipped += sorted(getattr(model, name)())
        return shipped
