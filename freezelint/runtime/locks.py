"""Holds the dropout and the running statistics of frozen modules still, whatever `train()` asks for.

A lock is plain data on its module, and one wrapper of `nn.Module.train` applies it. A function in the place of the
module's own `train` would refer to the module, and so keep a deleted model in memory.

Pickles of whole models refer to `Freeze` and `Lock` by this path, and hold their attributes.
"""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from freezelint.locations import Location
from freezelint.probes.snapshot import children_of, own_tensors, walk
from freezelint.probes.tags import OWN_TAGS
from freezelint.runtime import declarations
from freezelint.runtime.mode_uses import ModeUse, Path, mode_uses

ATTRIBUTE = "_freezelint_lock"


@dataclass
class Freeze:
    """What the locks of one call share."""

    place: Location
    means_eval_mode: bool
    """As in VGGT: every module is in eval mode, whatever else that switches off."""
    has_warned: bool = False


@dataclass
class Lock:
    freeze: Freeze
    owner: int
    """The `id` of the module that was locked, by which a copy of it is told apart."""
    wanted: bool
    """The mode that the module would be in without the lock."""
    holds_statistics: bool = False
    is_whole_model: bool = False
    follows_parent: bool = False
    """The last call of `train` or `eval` came down from the module above."""
    holds_eval_mode: bool = True
    muted: dict[Path, float] = field(default_factory=dict)
    """The dropout rates that are held at zero instead, with their real values."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        install()


def lock_of(module: Any) -> Lock | None:
    if migrate := getattr(vars(module).get("train"), "migrate_lock", None):
        migrate()
    return vars(module).get(ATTRIBUTE)


def lock(module: Any, freeze: Freeze, holds_statistics: bool, is_whole_model: bool) -> None:
    install()
    held = lock_of(module) or Lock(freeze, id(module), module.training)
    if not held.holds_eval_mode:
        held.wanted = module.training
    held.freeze, held.owner = freeze, id(module)
    held.holds_statistics |= holds_statistics
    held.is_whole_model |= is_whole_model
    vars(module)[ATTRIBUTE] = held
    _decide(module, held)
    module.training = held.wanted and not held.holds_eval_mode


def unlock(module: Any, parent: Any) -> None:
    """Unlock a parent before its children."""
    held = lock_of(module)
    if held is None:
        return
    _unmute(module, held)
    del vars(module)[ATTRIBUTE]
    if held.holds_eval_mode:
        # Lightning ends validation by assigning `training`, which no lock sees. The parent's mode shows it.
        can_ask_parent = held.follows_parent and parent is not None and lock_of(parent) is None
        module.training = parent.training if can_ask_parent else held.wanted


@functools.cache
def install() -> None:
    set_mode = nn.Module.train

    @functools.wraps(set_mode)
    def train(module: Any, mode: bool = True) -> Any:
        result = set_mode(module, mode)
        for child in module._modules.values():
            if (inner := getattr(child, "__dict__", {}).get(ATTRIBUTE)) is not None:
                inner.follows_parent = True
                # A class's own `train` need not call this one.
                if inner.holds_eval_mode and child.training:
                    _apply(child, inner, mode)
        if (held := module.__dict__.get(ATTRIBUTE)) is not None:
            held.follows_parent = False
            _apply(module, held, mode)
        return result

    nn.Module.train = train
    nn.modules.module.register_module_module_registration_hook(_pass_on_to_successor)


def _apply(module: Any, held: Lock, mode: bool) -> None:
    held.wanted = mode
    if not mode:
        return
    if _has_lapsed(module):
        for _, part in walk(module):
            inner = lock_of(part)
            if inner and (part is module or not any(_parameters_in(part))):
                _unmute(part, inner)
                inner.holds_eval_mode, part.training = False, True
        return
    _decide(module, held)
    module.training = not held.holds_eval_mode


def _decide(module: Any, held: Lock) -> None:
    """Puts the module in eval mode or, if something else needs training mode, sets its dropout rates to zero."""
    _unmute(module, held)
    uses = mode_uses(module)
    checkpoints = any(_checkpoints(module, use) for use in uses)
    held.holds_eval_mode = held.freeze.means_eval_mode or not _needs_training_mode(module, held, uses, checkpoints)
    name = type(module).__name__
    if held.holds_eval_mode:
        if checkpoints:
            advice = "; freezelint.freeze keeps it on" if held.freeze.means_eval_mode else ""
            _warn(held.freeze, f"{name} is held in eval mode, which switches its gradient checkpointing off{advice}")
        return
    for path in (path for use in uses if use.purpose == "noise" for path in use.settings):
        if _is_own_rate(module, path) and path not in held.muted:
            held.muted[path] = _value_at(module, path)
            setattr(_value_at(module, path[:-1]), path[-1], 0.0)
    if checkpoints and any(_has_fixed_noise(module, use) for use in uses):
        _warn(held.freeze, f"{name} needs training mode for gradient checkpointing, so its own dropout stays on")


def _needs_training_mode(module: Any, held: Lock, uses: tuple[ModeUse, ...], checkpoints: bool) -> bool:
    if held.holds_statistics or any(_updates_tensors(module, use) for use in uses):
        return False
    has_other_use = any(use.purpose in ("checkpointing", "other") for use in uses)
    if not any(_has_fixed_noise(module, use) for use in uses):
        return has_other_use or _has_trainable(module)
    # Only eval mode stops this noise, and it gives way only where the job could not go on as it was written.
    return checkpoints or ((has_other_use or held.is_whole_model) and _has_trainable(module))


def _value_at(module: Any, path: Path) -> Any:
    return functools.reduce(lambda value, name: getattr(value, name, None), path, module)


def _checkpoints(module: Any, use: ModeUse) -> bool:
    return use.purpose == "checkpointing" and all(_value_at(module, path) for path in use.settings)


def _updates_tensors(module: Any, use: ModeUse) -> bool:
    return use.purpose == "statistics" or any(
        name in module._buffers or name in module._parameters or name in module._modules for name in use.written
    )


def _is_own_rate(module: Any, path: Path) -> bool:
    """A rate in a config is not the module's to change: it is shared, and is saved with the model."""
    holder = _value_at(module, path[:-1])
    return isinstance(holder, nn.Module) and type(vars(holder).get(path[-1])) is float


def _has_fixed_noise(module: Any, use: ModeUse) -> bool:
    """Whether it is noise that goes on when the module's own rates are zero."""
    if use.purpose != "noise":
        return False
    for path in use.settings:
        value = _value_at(module, path)
        if _is_own_rate(module, path) or isinstance(value, nn.Module) or (type(value) in (int, float) and value == 0):
            return False
    return True


def _unmute(module: Any, held: Lock) -> None:
    while held.muted:
        path, rate = held.muted.popitem()
        # A rate that the script has set since is the one to keep.
        if _value_at(module, path) == 0:
            setattr(_value_at(module, path[:-1]), path[-1], rate)


def _warn(freeze: Freeze, text: str) -> None:
    if not freeze.has_warned:
        freeze.has_warned = True
        warnings.warn_explicit(text, UserWarning, freeze.place.path, freeze.place.span.line)


def _parameters_in(module: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each with its owner and key. The Trainer calls `train` at every step, so this avoids building names."""
    seen, pending = {id(module)}, [module]
    while pending:
        part = pending.pop()
        for key, tensor in part._parameters.items():
            if tensor is not None:
                yield part, key, tensor
        for child in part._modules.values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                pending.append(child)


def _has_trainable(module: Any) -> bool:
    return any(tensor.requires_grad for _, _, tensor in _parameters_in(module))


def _has_lapsed(module: Any) -> bool:
    """Whether plain `requires_grad` has undone the freeze, so that a lock would train the part in eval mode."""
    has_any = False
    for part, key, tensor in _parameters_in(module):
        declaration = declarations.declaration_of(part)
        if declaration and key in declaration.was_trainable:
            if not tensor.requires_grad:
                return False
            has_any = True
    return has_any


def _pass_on_to_successor(parent: Any, name: str, new: Any) -> None:
    """`convert_sync_batchnorm` and its like put a new layer around the old one's tensors."""
    old = children_of(parent).get(name) if type(vars(parent).get("_modules")) is dict else None
    if old is None or new is None or old is new or not {ATTRIBUTE, declarations.ATTRIBUTE} & vars(old).keys():
        return
    tensors = {key: tensor for key, _, tensor in own_tensors("", old)}
    if not any(tensors.get(key) is tensor for key, _, tensor in own_tensors("", new)):
        return
    if held := lock_of(old):
        _unmute(old, held)
        vars(new)[ATTRIBUTE] = successor = replace(held, owner=id(new), muted={})
        _decide(new, successor)
        new.training = successor.wanted and not successor.holds_eval_mode
    if declaration := declarations.declaration_of(old):
        places, flags = dict(declaration.places), dict(declaration.was_trainable)
        vars(new)[declarations.ATTRIBUTE] = declarations.Declaration(id(new), places, flags)
    if OWN_TAGS in vars(old):
        vars(new).setdefault(OWN_TAGS, dict(vars(old)[OWN_TAGS]))
