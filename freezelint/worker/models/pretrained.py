"""Which parameters a checkpoint of transformers holds, as far as its config tells."""

import json
import sys
from typing import Any, NamedTuple

from freezelint.probes.births import named_parameters
from freezelint.probes.snapshot import children_of


class _Stated(NamedTuple):
    """What a checkpoint's config says, before the script changes it."""

    architectures: list[str]
    labels: int


_stated: dict[str, _Stated] = {}
"""By the name that the script gives the checkpoint."""


def note_stated(name: Any, path: str) -> None:
    with open(path, encoding="utf-8") as file:
        config = json.load(file)
    labels = len(config.get("id2label") or ()) or config.get("num_labels", 2)
    _stated[str(name)] = _Stated(config.get("architectures") or [], labels)


def left_new(model: Any, checkpoint: Any, ignores_sizes: bool) -> list[Any]:
    """The parameters of a head that the saved class does not have, or has for another number of labels."""
    base, stated = children_of(model).get(model.base_model_prefix), _stated.get(str(checkpoint))
    if stated is None or base is None or not stated.architectures:
        return []
    saved_classes = [getattr(sys.modules["transformers"], name, None) for name in stated.architectures]
    if not all(isinstance(cls, type) for cls in saved_classes):
        return []
    saved_parts = {name for cls in saved_classes for name in _names_set_by(cls)}
    in_base = {id(tensor) for _, tensor in named_parameters(base)}
    labels = getattr(model.config, "num_labels", stated.labels)
    is_resized = ignores_sizes and labels != stated.labels
    return [
        tensor
        for name, tensor in named_parameters(model)
        if id(tensor) not in in_base
        and (name.partition(".")[0] not in saved_parts or (is_resized and tensor.shape[:1] == (labels,)))
    ]


def _names_set_by(cls: Any) -> set[str]:
    """More than the names of its parts, and so never too few."""
    constructors = (getattr(vars(base).get("__init__"), "__code__", None) for base in cls.__mro__)
    return {name for code in constructors if code for name in code.co_names}
