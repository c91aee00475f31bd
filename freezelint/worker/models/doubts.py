"""Keeps track of which models are certain. A doubt is stored on the module, so that a copy inherits it."""

import ast
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.program import Program
from freezelint.probes.snapshot import is_model, walk
from freezelint.probes.witness import Certainty
from freezelint.records.certainty import Doubt
from freezelint.records.sites import Site
from freezelint.worker.tolerance.standin import StandIn, UnknownError, doubt_of, guesses, may_be_model

DOUBT, LOOP, BUILT_AT, BUILT_FROM = (
    "_freezelint_doubt",
    "_freezelint_loop",
    "_freezelint_built_at",
    "_freezelint_built_from",
)
ABSENT_BASE = "_freezelint_absent_base"
_MOST_REPEATS = 1000


def doubt_model(model: Any, doubt: Doubt, whole: bool = True) -> None:
    for _, module in walk(model) if whole else [("", model)]:
        if not vars(module).get(DOUBT) or doubt.assumes_depth:
            vars(module)[DOUBT] = doubt


def doubt_config(config: Any, doubt: Doubt) -> None:
    """A config must stay fit for JSON, so it holds the doubt's marker."""
    vars(config).setdefault(DOUBT, guesses.marker(doubt))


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
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name == "__init__" and is_model(owner := frame.f_locals.get("self")):
            return owner
        frame = frame.f_back
    return None


class Doubts(Certainty):
    def __init__(self, program: Program) -> None:
        self._program = program
        self.guessed: dict[FrameType, dict[tuple[int, int], Doubt]] = {}
        """For each frame, the branches that a stand-in decided."""
        self.classes: dict[type, Doubt] = {}
        """Those that a guess chose, so that their instances are in doubt."""
        self.everything: Doubt | None = None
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

    def provenance(self, model: Any) -> tuple[Location | None, str]:
        # A model that is still in its constructor has no place yet.
        outside = (frame for frame in self._program.frames() if frame.f_locals.get("self") is not model)
        here = (Location.of_line(frame.f_code.co_filename, frame.f_lineno) for frame in outside)
        is_unfinished = under_construction() is model
        return vars(model).get(BUILT_AT) or (next(here, None) if is_unfinished else None), vars(model).get(
            BUILT_FROM, ""
        )

    def blur(self, value: Any, doubt: Doubt) -> Any:
        """What is left of a value that another branch might have set differently."""
        if is_model(value):
            doubt_model(value, doubt)
        elif type(value) is tuple and any(map(is_model, value)):
            return tuple(self.blur(part, doubt) for part in value)
        elif isinstance(value, type) and issubclass(value, nn.Module):
            self.classes.setdefault(value, doubt)
        elif value is None or type(value) in (str, int, float, bool) or _is_plain_list(value):
            return StandIn(doubt, value is None)
        elif hasattr(type(value), "model_type"):
            doubt_config(value, doubt)
        return value

    def blur_contents(self, container: Any, doubt: Doubt) -> None:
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
        is_library = caller.f_code.co_filename not in self._program.files and "freezelint" not in caller.f_globals.get(
            "__name__", ""
        )
        if is_library:
            self._stop_spinning(caller, doubt)
        if (
            is_library
            and not caller.f_globals.get("__name__", "").startswith(("torch.", "logging"))
            and (model := under_construction()) is not None
        ):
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
