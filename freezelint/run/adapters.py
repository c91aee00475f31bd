"""Notes which line of a real job has PEFT add each adapter."""

from collections.abc import Callable
from typing import Any

from freezelint.locations import Location
from freezelint.probes.imports import after_import
from freezelint.probes.patches import Patches
from freezelint.probes.program import Program
from freezelint.probes.snapshot import Identities, parameters_of


class AddedAdapters:
    def __init__(self, program: Program, identities: Identities, attempt: Callable[..., Any]) -> None:
        self._program, self._identities, self._attempt = program, identities, attempt
        self.places: dict[int, Location] = {}
        """By the identity of each parameter."""

    def install(self) -> None:
        after_import("peft.tuners.tuners_utils", lambda module: self._attempt(self._watch, module))

    def _watch(self, module: Any) -> None:
        Patches().wrap(module.BaseTuner, "inject_adapter", self._inject)

    def _inject(self, inject: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        before = self._attempt(lambda: set(map(id, parameters_of(model))))
        result = inject(tuner, *args, **kwargs)
        if before is not None:
            self._attempt(self._note, model, before)
        return result

    def _note(self, model: Any, before: set[int]) -> None:
        if place := self._program.here():
            added = (tensor for tensor in parameters_of(model) if id(tensor) not in before)
            self.places.update(dict.fromkeys(map(self._identities.of, added), place))
