"""Notes the tokens that a script adds to a tokenizer, and the rows that it adds to an embedding for them."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any

from freezelint.probes.births import Births
from freezelint.probes.program import called_name
from freezelint.probes.recording import Recording
from freezelint.probes.snapshot import size_of
from freezelint.records.births import NewRows

ADDING_METHODS = ("add_tokens", "add_special_tokens")
_LISTS_OF_SPECIAL_TOKENS = ("additional_special_tokens", "extra_special_tokens")
_NEVER_READ = re.compile(r"(?i)pad|image|img|patch|video|vision|audio|speech|placeholder")
"""Padding is masked out, and the features of an image or a sound take the place of its token."""
_ROUND_SIZES = tuple(2**power for power in range(3, 11))


class NewTokens:
    def __init__(self, recording: Recording, births: Births, observe: Callable[..., None]) -> None:
        self._recording, self._births, self._observe = recording, births, observe
        self._has_added = self._has_unknown_tokens = False
        self._tokens: set[str] = set()

    def added(self, given: Any) -> None:
        """The argument of `add_tokens` or `add_special_tokens`. A role such as `eos_token` may name an old token."""
        self._has_added = True
        lists = [given.get(key) for key in _LISTS_OF_SPECIAL_TOKENS] if isinstance(given, Mapping) else [given]
        for tokens in (each for each in lists if each is not None):
            for token in tokens if isinstance(tokens, list | tuple | set) else [tokens]:
                if self._recording.certainty.of_value(token):
                    self._has_unknown_tokens = True
                elif not _NEVER_READ.search(str(token)):
                    self._tokens.add(str(token))

    def resize(self, model: Any, size: Any, resize: Callable[[], Any]) -> Any:
        """Makes a call of `resize_token_embeddings`, which keeps the values of the rows that there are."""
        before: list[tuple[int, int]] = []
        self._observe(lambda: before.extend(self._identities_and_rows(model)))
        with self._births.paused():
            result = resize()
        self._observe(self._resized, model, size, before)
        return result

    def _identities_and_rows(self, model: Any) -> list[tuple[int, int]]:
        return [(self._recording.identities.of(weight), _rows_of(weight)) for weight in _weights_of(model)]

    def _resized(self, model: Any, size: Any, before: list[tuple[int, int]]) -> None:
        weights, place = _weights_of(model), self._recording.program.here()
        for weight, (original, _) in zip(weights, before, strict=False):
            self._births.inherit(self._recording.identities.of(weight), original)
            self._births.stored(weight)
        if not place or not before:
            return
        tokens = self._count_tokens(before[0][1], size)
        if tokens or self._has_unknown_tokens:
            identity, known = self._recording.identities.of(weights[0]), not self._has_unknown_tokens
            self._recording.trace.state.new_rows.append(NewRows(place, identity, tokens if known else None))

    def _count_tokens(self, rows: int, size: Any) -> int:
        if self._has_added:
            return len(self._tokens)
        # A single row is most likely for padding.
        if type(size) is not int or size <= rows + 1:
            return 0
        is_rounded_up = any(size % multiple == 0 and size - rows < multiple for multiple in _ROUND_SIZES)
        return size - rows if not is_rounded_up or self._adds_a_length() else 0

    def _adds_a_length(self) -> bool:
        """As in `resize_token_embeddings(vocabulary + len(TOKENS))`."""
        place = self._recording.program.here()
        statement = self._recording.program.files[place.path].statement_at(place.span.line) if place else None
        for node in ast.walk(statement) if statement else ():
            match node:
                case ast.Call(args=[ast.BinOp(op=ast.Add(), right=ast.Call() as added), *_]):
                    return called_name(added) == "len"
        return False


def _weights_of(model: Any) -> list[Any]:
    """Of the input embedding, and then of the output layer if there is one."""
    weights = [
        getattr(layer, "weight", None) for layer in (model.get_input_embeddings(), model.get_output_embeddings())
    ]
    return [] if weights[0] is None else [weight for weight in weights if weight is not None]


def _rows_of(weight: Any) -> int:
    """ZeRO 3 empties a parameter between its uses."""
    return getattr(weight, "ds_shape", weight.shape)[0] if size_of(weight)[1] else 0
