"""Keeps track of the stages of training: what trains from step to step, and which changes were there to stay."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from freezelint.locations import Location
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import innermost
from freezelint.records.certainty import Doubt
from freezelint.records.state import Change, Statistics


class Stages:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.setups: set[tuple[frozenset[int], frozenset[int]]] = set()
        """The tensors that were trainable at a step, with those that the optimizers held."""
        self.models: set[int] = set()
        """The `id` of each model that has taken a step."""
        self.late_changes: list[Change] = []
        """Those made after the first turn of a schedule."""
        self.late_sites: set[tuple[str, str]] = set()
        self.has_skipped_turns = False
        self.optimizer_branches: set[tuple[str, tuple[int, int]]] = set()
        """The branches of a schedule that lead to a new or larger optimizer, and went the other way at first."""
        self._flags: dict[int, bool] = {}
        self._switches: Counter[int] = Counter()
        self._drifting: set[int] = set()

    def note_step(self, models: list[Any], held: Iterable[Any]) -> bool:
        """Returns whether no earlier step had this setup."""
        self.models.update(id(innermost(model)) for model in models)
        flags = {id(tensor): tensor.requires_grad for model in models for tensor in model.parameters()}
        self._switches.update(key for key, flag in flags.items() if self._flags.get(key, flag) != flag)
        self._flags.update(flags)
        setup = frozenset(key for key, flag in flags.items() if flag), frozenset(map(id, held))
        is_new = setup not in self.setups
        self.setups.add(setup)
        return is_new

    def without_known_drift(self, updating: list[Statistics], norms: dict[str, Any], is_late: bool) -> list[Statistics]:
        """A frozen norm layer that updates its statistics is reported for the first stage in which it does."""
        new = [found for found in updating if not is_late or id(norms.get(found.name)) not in self._drifting]
        for norm in (norms[found.name] for found in updating if found.name in norms):
            if not any(parameter.requires_grad for parameter in norm.parameters()):
                self._drifting.add(id(norm))
        return new

    def doubt_about_optimizers(self) -> Doubt | None:
        """A turn that was skipped may have been the one in which an optimizer got its parameters."""
        for path, place in sorted(self.optimizer_branches) if self.has_skipped_turns else ():
            if len(self._recording.program.decisions[path, place]) == 1:
                return Doubt(
                    f"a step that the rehearsal passed over may take the branch at {Location.of_line(path, place[0])}"
                )
        return None

    def conclude(self) -> None:
        switches = {self._recording.identities.get(key): count for key, count in self._switches.items()}
        for change in self.late_changes:
            change.is_stage = max((switches.get(identity, 0) for identity in change.flipped), default=0) == 1
        # A schedule that counts its way through the layers may start before the first or run past the last.
        trace = self._recording.trace
        for use in (use for use in trace.uses if (use.path, use.site) in self.late_sites):
            for pattern in use.patterns:
                pattern.is_late = pattern.is_template or (pattern.origin is None and not pattern.given)
        for path in (path for path in trace.paths if (path.path, path.site) in self.late_sites):
            path.is_late = True
