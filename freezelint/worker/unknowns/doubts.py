"""Keeps track of which models are certain. A doubt is stored on the module, so that a copy inherits it."""

import ast
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.probes.recording import Certainty
from freezelint.probes.snapshot import is_model, modules_being_built, walk
from freezelint.records.certainty import Doubt
from freezelint.records.sites import Site
from freezelint.worker.lists import NAMELESS_KEYWORDS
from freezelint.worker.unknowns.standin import StandIn, UnknownError, doubt_of, guesses, may_be_model

DOUBT, LOOP = "_freezelint_doubt", "_freezelint_loop"
BUILT_AT, BUILT_FROM = "_freezelint_built_at", "_freezelint_built_from"
ABSENT_BASE = "_freezelint_absent_base"
_MOST_REPEATS = 1000


def doubt_model(model: Any, doubt: Doubt, whole: bool = True) -> None:
    for _, module in walk(model) if whole else [("", model)]:
        if not vars(module).get(DOUBT) or doubt.assumes_depth:
            vars(module)[DOUBT] = doubt


def doubt_config(config: Any, doubt: Doubt) -> None:
    """A config must stay fit for JSON, so it holds the doubt's marker."""
    vars(config).setdefault(DOUBT, guesses.marker(doubt))


def is_config(value: object) -> bool:
    """Of a model or of its adapters."""
    return hasattr(type(value), "model_type") or hasattr(type(value), "peft_type")


def doubt_of_config(config: object) -> Doubt | None:
    return doubt_of(vars(config).get(DOUBT)) if is_config(config) else None


def doubt_setting(owner: object, name: str, doubt: Doubt) -> None:
    """An attribute has got an unknown value. That matters if it is a config's own, and may change a name."""
    if is_config(owner) and name not in NAMELESS_KEYWORDS and hasattr(owner, name):
        doubt_config(owner, doubt)


def doubt_result(result: Any, doubt: Doubt | None) -> Any:
    """Hands back what a call gave, in doubt if it is a model or a config."""
    if doubt and is_model(result):
        doubt_model(result, doubt)
    elif doubt and is_config(result):
        doubt_config(result, doubt)
    return result


def doubt_of_base(value: object) -> Doubt | None:
    """Why the base of this object's class could not be imported, and so has set none of its attributes."""
    return next((vars(cls)[ABSENT_BASE] for cls in type(value).__mro__ if ABSENT_BASE in vars(cls)), None)


def mend_construction(model: Any, doubt: Doubt) -> None:
    """After its base's `__init__` has failed, a module must still take parts, and be listed and hashed."""
    if isinstance(model, nn.Module):
        if "_modules" not in vars(model):
            nn.Module.__init__(model)
        doubt_model(model, doubt, whole=False)
        try:
            hash(model)
        except Exception:
            type(model).__hash__ = object.__hash__  # type: ignore[assignment]


def under_construction() -> Any:
    """The innermost module whose `__init__` is running, or None."""
    return next(modules_being_built(), None)


class Doubts(Certainty):
    def __init__(self, program: Program) -> None:
        self._program = program
        self.guessed: dict[FrameType, dict[tuple[int, int], Doubt]] = {}
        """For each frame, the branches that a stand-in decided."""
        self.classes: dict[type, Doubt] = {}
        """Those that a guess chose, so that their instances are in doubt."""
        self.everything: Doubt | None = None
        self.twins: dict[int, tuple[Any, Any]] = {}
        """By its `id`, each object that may be DDP in a real run, with the model for which it stands."""
        self.replace_unknown: Callable[[str, Site, Any], Any] = lambda path, site, value: value
        self._last_decision: tuple[Any, ...] = ()
        self._repeats = 0
        guesses.on_decision = self._on_decision

    def hinted(self, path: str, site: Site, value: Any) -> Any:
        return self.replace_unknown(path, site, value)

    def of_value(self, value: object) -> Doubt | None:
        return doubt_of(value)

    def of_model(self, model: Any, whole: bool = True) -> Doubt | None:
        modules = [vars(module) for _, module in walk(model)] if whole else [vars(model)]
        doubts = [state[DOUBT] for state in modules if state.get(DOUBT)]
        doubt = max(doubts, key=lambda each: each.assumes_depth, default=None)
        loops = {state.get(LOOP) for state in modules}
        if doubt is None and len(loops) > 1:
            # Some parts were made in a loop of unknown length, so a real model may have more of them.
            doubt = next(loop[1] for loop in loops if loop)
        return doubt or self.everything

    def of_route(self) -> Doubt | None:
        for frame in self._program.frames():
            for place, doubt in self.guessed.get(frame, {}).items():
                branch = self._program.files[frame.f_code.co_filename].statements[place]
                if not isinstance(branch, ast.For) and branch.lineno <= frame.f_lineno <= (branch.end_lineno or 0):
                    return doubt
        return None

    def unbuilt_parts(self, model: Any) -> list[str]:
        doubted = ((name, vars(module)) for name, module in walk(model) if vars(module).get(DOUBT))
        return [f"{name}.{key}".lstrip(".") for name, state in doubted for key in state if may_be_model(state[key])]

    def ddp_at(self, model: Any) -> str | None:
        return next((name for name, module in walk(model) if id(module) in self.twins), None) if self.twins else None

    def provenance(self, model: Any) -> tuple[Location | None, str]:
        # A model that is still in its constructor has no place yet.
        outside = (frame for frame in self._program.frames() if frame.f_locals.get("self") is not model)
        here = (Location.of_line(frame.f_code.co_filename, frame.f_lineno) for frame in outside)
        unfinished_at = next(here, None) if under_construction() is model else None
        return vars(model).get(BUILT_AT) or unfinished_at, vars(model).get(BUILT_FROM, "")

    def in_doubt(self, value: Any, doubt: Doubt) -> Any:
        """What is left of a value that another branch might have set differently."""
        if type(value) is tuple and any(map(is_model, value)):
            return tuple(self.in_doubt(part, doubt) for part in value)
        if isinstance(value, type) and issubclass(value, nn.Module):
            self.classes.setdefault(value, doubt)
        elif value is None or type(value) in (str, int, float, bool) or _is_plain_list(value):
            return StandIn(doubt, value is None)
        return doubt_result(value, doubt)

    def doubt_contents(self, container: Any, doubt: Doubt) -> None:
        """Another branch might have put more into this list or dict."""
        entries = list(container.values() if isinstance(container, dict) else container)
        for model in filter(is_model, entries):
            doubt_model(model, doubt)
        if type(container) is list and (not entries or _is_plain_list(container)):
            container.append(StandIn(doubt, not entries))
        elif type(container) is dict and not entries:
            container[StandIn(doubt, False)] = StandIn(doubt)

    def _on_decision(self, doubt: Doubt) -> None:
        """The project's own branches are weighed one by one; inside a library's constructor any decision counts."""
        caller = sys._getframe(2)
        module = caller.f_globals.get("__name__", "")
        if caller.f_code.co_filename in self._program.files or module.startswith("freezelint."):
            return
        self._stop_spinning(caller, doubt)
        if not module.startswith(("torch.", "logging")) and (model := under_construction()) is not None:
            doubt_model(model, doubt, whole=False)

    def _stop_spinning(self, caller: FrameType, doubt: Doubt) -> None:
        """A library that reads a stand-in until it is empty would never return."""
        line = (caller.f_code, caller.f_lineno, self._program.here())
        self._repeats = self._repeats + 1 if line == self._last_decision else 0
        self._last_decision = line
        if self._repeats > _MOST_REPEATS:
            self._repeats = 0
            raise UnknownError(doubt)


def _is_plain_list(value: Any) -> bool:
    return (
        type(value) in (list, tuple, set) and bool(value) and all(type(entry) in (str, int, float) for entry in value)
    )
