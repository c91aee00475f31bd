"""Works out what the saves at the end of a job will hold, where their calls and the live variables leave no doubt."""

import ast
import sys
import warnings
from typing import Any, NamedTuple

import torch

from freezelint.locations import Location
from freezelint.probes.program import File, Program, called_name, is_in_code, peek
from freezelint.probes.snapshot import is_model, own_tensors, walk

_TRANSPARENT = ("torch", "accelerate", "transformers", "trl", "contextlib")
"""A step that runs within any other package may belong to a trainer with checkpoints of its own."""
_OF_THE_TRAINER = ("save_model", "_save", "_save_checkpoint")


class Foreseen(NamedTuple):
    place: Location
    saved: Any
    by_peft: bool


def foreseen_saves(program: Program, calls: list[tuple[File, ast.Call]]) -> list[Foreseen]:
    """For all of these calls and the checkpoints of a running `Trainer`, or for none."""
    frames, here = program.library_frames(), program.here()
    if here is None or any(frame.f_globals["__name__"].partition(".")[0] not in _TRANSPARENT for frame in frames):
        return []
    trainers = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "train")
    found = [_of_trainer(here, trainer) for trainer in trainers]
    found += [_of_call(program, file, call) for file, call in calls]
    known = [each for each in found if each is not None]
    return known if len(known) == len(found) else []


def _of_call(program: Program, file: File, call: ast.Call) -> Foreseen | None:
    place = Location.of_line(file.source.path, call.lineno)
    match call:
        case ast.Call(func=ast.Attribute(value=owner, attr="save_pretrained"), args=[_], keywords=[]):
            return _of_pretrained(place, _lasting_value(program, file, owner))
        case ast.Call(func=ast.Attribute(value=owner, attr="save_model"), keywords=[]):
            return _of_trainer(place, _lasting_value(program, file, owner))
        case ast.Call(args=[ast.Call(func=ast.Attribute(value=owner, attr="state_dict")), _]):
            model = _lasting_value(program, file, owner)
            if is_model(model) and called_name(call) in ("save", "save_file") and _has_plain_state(model):
                return Foreseen(place, model, False)
    return None


def _lasting_value(program: Program, file: File, expression: ast.expr) -> Any:
    """None unless it is in a running function, and no line up to the save may give it another value."""
    frames = (frame for frame in program.frames() if frame.f_code.co_filename == file.source.path)
    frame = next((frame for frame in frames if is_in_code(file, expression, frame)), None)
    if frame is None or any("merge" in word for word in file.words):
        return None
    loops = [node for node in file.statements_around(frame.f_lineno) if isinstance(node, ast.For | ast.While)]
    first = loops[0].lineno if loops else frame.f_lineno
    names = {ast.unparse(node) for node in ast.walk(expression) if isinstance(node, ast.Name | ast.Attribute)}
    for node in file.nodes:
        is_stored = isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Load)
        if is_stored and getattr(node, "lineno", 0) >= first and ast.unparse(node) in names:
            return None
    return peek(expression, frame)


def _of_trainer(place: Location, trainer: Any) -> Foreseen | None:
    methods = (getattr(trainer, name, None) for name in _OF_THE_TRAINER)
    if not all(getattr(method, "__module__", "").startswith(("transformers.", "trl.")) for method in methods):
        return None
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        return None
    return _of_pretrained(place, trainer.model) or Foreseen(place, trainer.model, False)


def _of_pretrained(place: Location, model: Any) -> Foreseen | None:
    if not is_model(model) or not _has_plain_state(model):
        return None
    library = getattr(getattr(type(model), "save_pretrained", None), "__module__", "").partition(".")[0]
    if library in ("transformers", "diffusers"):
        return Foreseen(place, model, False)
    if library != "peft" or any(config.is_prompt_learning for config in model.peft_config.values()):
        return None
    state = {name: tensor for owner, module in walk(model) for name, _, tensor in own_tensors(owner, module)}
    choose = sys.modules["peft.utils.save_and_load"].get_peft_model_state_dict
    # Whether the embeddings go with it only the hub knows, so they count as saved.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapters = [choose(model, dict(state), name, save_embedding_layers=True) for name in model.peft_config]
    return Foreseen(place, adapters, True)


def _has_plain_state(model: Any) -> bool:
    """No tensor is sharded, which would take the other ranks to read, and no override may add to its state dict."""
    is_whole = all(not hasattr(tensor, "device_mesh") and not hasattr(tensor, "ds_id") for tensor in model.parameters())
    is_wrapped = any(type(module).__name__ == "FullyShardedDataParallel" for _, module in walk(model))
    return is_whole and not is_wrapped and type(model).state_dict is torch.nn.Module.state_dict
