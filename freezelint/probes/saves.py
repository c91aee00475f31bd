"""Notes which parameters each save of a job holds."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from freezelint.locations import Location
from freezelint.probes.kept_states import keeping_lines
from freezelint.probes.recording import Recording
from freezelint.probes.save_calls import SaveCalls
from freezelint.probes.saved_tensors import TensorIndex
from freezelint.probes.snapshot import innermost, is_model, walk
from freezelint.records.saves import KeptState, LooseTensor, Save


class Saves:
    def __init__(
        self, recording: Recording, models: Callable[[], Iterable[Any]], optimized: Callable[[], Collection[int]]
    ) -> None:
        """`optimized` gives the `id` of each tensor that an optimizer holds."""
        self._recording, self._program = recording, recording.program
        self._models, self._optimized = models, optimized
        self._saving = recording.trace.state.saving
        self.calls = SaveCalls(recording.program)
        self._reached_before: set[str] | None = None

    @property
    def has_begun(self) -> bool:
        return self._reached_before is not None

    def training_begins(self) -> None:
        if self._reached_before is None:
            self._reached_before = set(self._recording.reached)
            self.calls.training.update((place.path, place.span.line) for place in self._program.stack())

    def note_call(self) -> None:
        """The running line has been seen to save."""
        self.calls.made.update((place.path, place.span.line) for place in self._program.stack())

    def note(self, saved: Any, by_peft: bool = False, doubt: str | None = None) -> None:
        """Call with what is about to be written, once training has begun."""
        self.note_call()
        self.record(self._program.stack(), saved, by_peft, doubt)

    def record(self, stack: list[Location], saved: Any, by_peft: bool = False, doubt: str | None = None) -> None:
        recording, index = self._recording, TensorIndex(self._models(), self._optimized())
        for name, value in () if index.has_all_optimized else self._variables():
            if index.add_if_loose(name, value) and value.requires_grad:
                loose = LooseTensor(name, recording.identities.of(value), value.numel())
                self._saving.loose += [loose] * (loose not in self._saving.loose)
        contents = index.contents(saved, recording.certainty.of_value)
        doubt = doubt or contents.doubt
        if any(map(_is_flattened, self._models())):
            doubt = doubt or "FSDP gathers what it saves from the shards of all ranks"
        if not stack or not (contents.parameters or doubt):
            return
        save = next((known for known in self._saving.saves if known.stack == stack), None)
        if save is None:
            self._saving.saves.append(save := Save(stack))
            save.sites = sorted(recording.reached - (self._reached_before or set()))
        save.tensors = sorted({*save.tensors, *map(recording.identities.of, contents.parameters)})
        save.doubt, save.by_peft = save.doubt or doubt, save.by_peft or by_peft
        save.starts = len(recording.trace.state.starts)
        self._note_removed(index)

    def _note_removed(self, index: TensorIndex) -> None:
        tensor_ids = {identity: tensor_id for tensor_id, identity in self._recording.identities.items()}
        models = (model for start in self._recording.trace.state.starts for model in start.models)
        rows = (row for model in models for row in model.trainable)
        removed = {row.identity for row in rows if not index.is_in_place(tensor_ids.get(row.identity, 0), row.name)}
        self._saving.removed = sorted(removed.union(self._saving.removed))

    def note_variables(self) -> None:
        """A model's variable says what it is for, where its class is only a `Linear`."""
        for name, value in self._variables() if len(list(self._models())) > 1 else ():
            for module in (value, innermost(value)) if is_model(value) else ():
                self._saving.variables.setdefault(str(self._recording.identities.of(module)), name)

    def _variables(self) -> Iterator[tuple[str, Any]]:
        """Those that the running code has in sight."""
        for frame in self._program.frames():
            owner = frame.f_locals.get("self")
            attributes = vars(owner) if type(owner).__dictoffset__ else {}
            variables = [*frame.f_locals.items(), *attributes.items(), *frame.f_globals.items()]
            yield from ((name, value) for name, value in variables if name != "self")

    def kept_here(self) -> KeptState | None:
        """If the running line sets a state dict aside as it is."""
        frame = next(self._program.frames(), None)
        lines = keeping_lines(self._program.files[frame.f_code.co_filename]) if frame else {}
        for statement, (kept, _) in lines.items():
            if frame and statement.lineno <= frame.f_lineno <= (statement.end_lineno or 0):
                return None if kept in self._saving.kept else kept
        return None

    def live_parameters(self, model: Any, state: Any) -> set[int]:
        """The `id` of each trainable parameter of the model that shares its memory with an entry of its state dict."""
        return TensorIndex([model], ()).sharing(state)


def _is_flattened(model: Any) -> bool:
    return any("_fsdp_wrapped_module" in name for name, _ in walk(model))
