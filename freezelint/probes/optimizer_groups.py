"""The parameters that an optimizer trains, also where DeepSpeed has put flat copies in their place."""

import weakref
from typing import Any

_ORIGINALS = ("bit16_groups", "bf16_groups", "fp16_groups")
"""Where the wrappers for ZeRO 1 and 2, for bfloat16, and for ZeRO 3 and float16 keep the model's own parameters."""

_wrappers: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def note_wrapper(wrapper: Any) -> Any:
    """Returns the optimizer inside a wrapper of DeepSpeed's, or None if it is not one."""
    inner = getattr(wrapper, "optimizer", None)
    if inner is None or not any(name in vars(wrapper) for name in _ORIGINALS):
        return None
    _wrappers[inner] = weakref.ref(wrapper)
    return inner


def steps_copies(optimizer: Any) -> bool:
    """Then the parameters' gradients are gone by the step, and what was trainable at first is updated for good."""
    return bool(_wrappers) and optimizer in _wrappers


def groups_of(optimizer: Any) -> list[dict[str, Any]]:
    groups = getattr(optimizer, "param_groups", [])
    wrapper = _wrappers[optimizer]() if steps_copies(optimizer) else None
    if wrapper is None:
        return groups
    originals = next(vars(wrapper)[name] for name in _ORIGINALS if name in vars(wrapper))
    # ZeRO 3 cuts each group into pieces.
    positions = getattr(wrapper, "sub_group_to_group_id", {})
    return [
        {**groups[min(positions.get(index, index), len(groups) - 1)], "params": parameters}
        for index, parameters in enumerate(originals)
    ]
