"""torch: models are built but never run, this is rank 0 of 1 with one GPU, and training begins at a backward."""

import ast
import functools
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import distributed, nn

from freezelint.probes.imports import after_import
from freezelint.probes.patches import Patches
from freezelint.probes.program import called_name
from freezelint.probes.skipped_keys import note_partial_load
from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.lists import is_listed
from freezelint.worker.rehearsal import FORWARD, Rehearsal, as_given
from freezelint.worker.syntax import identifiers, uses_name
from freezelint.worker.training.checkpoints import UnknownWeights
from freezelint.worker.training.starts import tensors_of
from freezelint.worker.unknowns.doubts import ABSENT_BASE, DOUBT, LOOP, doubt_model, under_construction
from freezelint.worker.unknowns.sizes import GUESSED
from freezelint.worker.unknowns.standin import StandIn, doubt_of, first_doubt, guesses, may_be_model, require_known


class OptimizedModule(nn.Module):
    """What `torch.compile` does to names, without loading the compiler."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._orig_mod = model
        self.training = model.training

    def __getattr__(self, name: str) -> Any:
        return self._modules[name] if name == "_orig_mod" else getattr(self._modules["_orig_mod"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training" or "_orig_mod" not in self._modules:
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def install(rehearsal: Rehearsal) -> None:
    _watch_construction(rehearsal)
    _skip_forward_passes(rehearsal)
    _watch_optimizers(rehearsal)
    _fill_unknown_tensors(rehearsal)
    _move_new_parameters(rehearsal)
    _skip_rendezvous(rehearsal)
    _imitate_wrappers(rehearsal)
    _load_no_weights(rehearsal)
    StandIn.base_for = lambda base: _base_class(base, _defines_a_model(rehearsal))
    for move in ("to", "cuda", "cpu", "to_empty", "half", "bfloat16", "float", "double", "share_memory"):
        setattr(nn.Module, move, lambda self, *args, **kwargs: self)
    nn.Module.compile = lambda self, *args, **kwargs: None
    torch.compile = _compile

    def backward(*args: Any, **kwargs: Any) -> None:
        rehearsal.training_begins()

    torch.Tensor.backward = torch.autograd.backward = backward
    rehearsal.replace_calls("torch.amp.*GradScaler.step", backward)


def _compile(model: Any = None, **kwargs: Any) -> Any:
    if model is None:
        return _compile
    return OptimizedModule(model) if isinstance(model, nn.Module) else model


def _watch_construction(rehearsal: Rehearsal) -> None:
    initialise, assign, add = nn.Module.__init__, nn.Module.__setattr__, nn.Module.add_module

    def note_construction(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        rehearsal.models_built += 1
        rehearsal.training.built.append(weakref.ref(self))
        if guesses.open_loops:
            vars(self)[LOOP] = guesses.open_loops[-1]

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if type(value) is not StandIn or name == "out_features":
            rehearsal.recorder.observe(rehearsal.training.assignments.note, self, name, value)
        (_hold_stand_in if type(value) is StandIn else assign)(self, name, value)

    def add_module(self: Any, name: str, module: Any) -> None:
        if doubt := doubt_of(module) or doubt_of(name):
            doubt_model(self, doubt, whole=False)
        rehearsal.recorder.observe(rehearsal.training.assignments.note, self, str(name), module)
        add(self, str(name), _Unknown(doubt) if type(module) is StandIn else module)

    nn.Module.__init__, nn.Module.__setattr__, nn.Module.add_module = note_construction, set_attribute, add_module


def _hold_stand_in(module: Any, name: str, value: StandIn) -> None:
    state = vars(module)
    if may_be_model(value) or name in state.get("_modules", ()):
        doubt_model(module, value.__doubt__, whole=False)
    if name not in state.get("_parameters", ()) and name not in state.get("_buffers", ()):
        state.get("_modules", {}).pop(name, None)
        state[name] = value


def _fill_unknown_tensors(rehearsal: Rehearsal) -> None:
    def parameter(function: Any, data: Any = None, requires_grad: Any = True) -> Any:
        # Pretrained vectors come from files; their values change no name.
        return function(torch.zeros(8, 8) if type(data) is StandIn else data, bool(requires_grad))

    def buffer(function: Any, name: str, tensor: Any, persistent: bool = True) -> None:
        function(name, torch.zeros(8) if type(tensor) is StandIn else tensor, persistent)

    def embedding(function: Any, embeddings: Any, freeze: Any = True, **kwargs: Any) -> Any:
        layer = function(torch.zeros(8, 8) if type(embeddings) is StandIn else embeddings, bool(freeze))
        vars(layer)[GUESSED] = ("weight",) * (type(embeddings) is StandIn)
        return layer

    rehearsal.replace_calls("torch.nn.parameter.Parameter", parameter)
    rehearsal.replace_calls("torch.nn.modules.module.Module.register_buffer", buffer)
    rehearsal.replace_calls("torch.nn.modules.sparse.Embedding.from_pretrained", embedding)


def _move_new_parameters(rehearsal: Rehearsal) -> None:
    """`nn.Parameter(torch.ones(8)).cuda()` gives a plain tensor, though a rehearsal moves nothing."""

    def move(function: Any, *args: Any, **kwargs: Any) -> Any:
        targets = (value for value in (*args, *kwargs.values()) if type(value) in (str, torch.device))
        is_to_gpu = function.__name__ == "cuda" or any(str(target).startswith("cuda") for target in targets)
        moved = function.__self__ if first_doubt((*args, *kwargs.values())) else function(*args, **kwargs)
        return moved.view_as(moved) if is_to_gpu and _moves_a_parameter_made_on_the_cpu(rehearsal) else moved

    rehearsal.replace_calls("torch.nn.parameter.Parameter.to torch.nn.parameter.Parameter.cuda", move)


def _moves_a_parameter_made_on_the_cpu(rehearsal: Rehearsal) -> bool:
    place = rehearsal.program.here()
    statement = rehearsal.program.files[place.path].statement_at(place.span.line) if place else None
    match getattr(statement, "value", None):
        case ast.Call(func=ast.Attribute(value=ast.Call(args=[ast.Call() as values, *_]) as made)):
            is_fresh = is_listed(called_name(values), "makes_a_tensor")
            if called_name(made) == "Parameter" and is_fresh and "device" not in identifiers(values):
                return not uses_name(rehearsal.program, "set_default_device", "set_default_tensor_type")
    return False


class _Unknown(nn.Module):
    """Holds the place of a submodule that could not be built."""

    def __init__(self, doubt: Doubt | None) -> None:
        super().__init__()
        self.__dict__[DOUBT] = doubt


def _defines_a_model(rehearsal: Rehearsal) -> bool:
    """Whether the class statement that is running has a single base, and a `forward`."""
    place = rehearsal.program.here()
    statement = rehearsal.program.files[place.path].statement_at(place.span.line) if place else None
    methods = statement.body if isinstance(statement, ast.ClassDef) and len(statement.bases) == 1 else []
    return any(isinstance(method, ast.FunctionDef) and is_listed(method.name, "runs_a_model") for method in methods)


def _base_class(base: StandIn, has_forward: bool) -> type:
    """What a class inherits from when its real base could not be imported."""
    is_module = may_be_model(base) and (has_forward or is_listed(base.__path__name__, "model_base"))
    may_be_part = may_be_model(base) and not is_listed(base.__path__name__, "returns_data")

    class Inherited(nn.Module if is_module else object):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            if is_module and not base.__path__name__.endswith("LightningModule"):
                doubt_model(self, base.__doubt__, whole=False)
            elif may_be_part and not is_module and (owner := under_construction()) is not None:
                doubt_model(owner, base.__doubt__, whole=False)

        def __init_subclass__(cls, **kwargs: Any) -> None:
            """Accepts the keywords that the real base would."""

    setattr(Inherited, ABSENT_BASE, base.__doubt__)
    return Inherited


def _skip_forward_passes(rehearsal: Rehearsal) -> None:
    """Constructors may probe shapes with a forward pass, and libraries may trace one; the script's own are skipped."""

    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        is_traced = any(type(value).__name__ == "Proxy" for value in args)
        if is_traced or (under_construction() is not None and not any(map(doubt_of, args))):
            return model(*args, **kwargs)
        rehearsal.steps += under_construction() is None
        rehearsal.training.called(model if is_model(model) else model.__self__)
        return StandIn(replace(rehearsal.skipped("the forward pass"), cause=Cause.FORWARD_PASS), False)

    rehearsal.replace_calls(f"{FORWARD} *.GenerationMixin.generate peft.*.generate", call)


def _watch_optimizers(rehearsal: Rehearsal) -> None:
    optimizer = torch.optim.Optimizer
    # These wrappers import the compiler, which takes a second and changes nothing here.
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        setattr(optimizer, name, getattr(getattr(optimizer, name), "__wrapped__", getattr(optimizer, name)))
    initialise, add_group = optimizer.__init__, optimizer.add_param_group

    def note_optimizer(self: Any, params: Any, defaults: dict[str, Any]) -> None:
        rehearsal.saves.note_optimizer()
        rehearsal.training.optimizers.append((self, rehearsal.program.here()))
        groups = params if isinstance(params, torch.Tensor) else list(params)
        # An empty list would raise, where FZ202 can say why it is empty.
        initialise(self, groups if len(groups) else [{"params": []}], defaults)

    def add_param_group(self: Any, group: dict[str, Any]) -> None:
        decay = group.get("weight_decay", self.defaults.get("weight_decay", 0))
        rehearsal.recorder.recording.trace.decays.append(float(decay) if isinstance(decay, int | float) else 1.0)
        add_group(self, group)

    optimizer.__init__, optimizer.add_param_group = note_optimizer, add_param_group
    optimizer.zero_grad = lambda self, *args, **kwargs: None


def _skip_rendezvous(rehearsal: Rehearsal) -> None:
    if not distributed.is_available():
        return
    c10d, started = distributed.distributed_c10d, []

    @functools.wraps(c10d.init_process_group)
    def start(*args: Any, **kwargs: Any) -> None:
        started.append(True)

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("a rehearsal starts no rendezvous")

    distributed.init_process_group = c10d.init_process_group = start
    distributed.TCPStore = c10d.TCPStore = type("TCPStore", (), {"__init__": refuse})
    rehearsal.replace_calls("torch.distributed.*.init_process_group", start)
    rehearsal.replace_calls("torch.distributed.*.is_initialized", lambda function: bool(started))


def _imitate_wrappers(rehearsal: Rehearsal) -> None:
    def hold_module(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        require_known(module)
        nn.Module.__init__(self)
        self.module = module
        self.device = torch.device("cpu")
        self.find_unused_parameters = bool(kwargs.get("find_unused_parameters"))
        rehearsal.has_wrapped = True
        if isinstance(self, nn.parallel.DistributedDataParallel):
            options = (kwargs.get("find_unused_parameters"), kwargs.get("static_graph"))
            tolerates = any(doubt_of(option) or option for option in options)
            rehearsal.training.observer.wrapped(self, "DDP", rehearsal.program.here(), freezing=tolerates)

    nn.parallel.DistributedDataParallel.__init__ = nn.DataParallel.__init__ = hold_module
    nn.parallel.DistributedDataParallel.train = nn.Module.train
    after_import("torch.distributed.fsdp.fully_sharded_data_parallel", functools.partial(_patch_fsdp, rehearsal))


def _patch_fsdp(rehearsal: Rehearsal, module: Any) -> None:
    def wrap(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        self._fsdp_wrapped_module = module
        keeps_parameters = bool(kwargs.get("use_orig_params"))
        place = rehearsal.program.here()
        rehearsal.training.observer.wrapped(self, "FSDP", place, keeps_parameters, keeps_parameters)
        doubt_model(self, Doubt(f"FSDP at {place} renames parameters according to its wrapping policy"))

    fsdp = module.FullyShardedDataParallel
    fsdp.__init__ = wrap
    for name in ("named_parameters", "named_buffers", "apply"):
        setattr(fsdp, name, getattr(nn.Module, name))


def _load_no_weights(rehearsal: Rehearsal) -> None:
    saved = rehearsal.checkpoints
    torch.save = functools.wraps(torch.save)(lambda *args, **kwargs: saved.save(*args, **kwargs))
    torch.load = functools.wraps(torch.load)(lambda *args, **kwargs: saved.load(*args, **kwargs))
    nn.Module.load_state_dict = _compare_keys
    Patches().wrap(nn.Module, "load_state_dict", functools.partial(_note_values, rehearsal))
    torch.optim.Optimizer.load_state_dict = lambda self, state_dict: None
    rehearsal.replace_calls("torch.nn.*.Module.load_state_dict", functools.partial(load_state_dict, rehearsal))
    rehearsal.replace_calls("torch.serialization.save", as_given)


def load_state_dict(
    rehearsal: Rehearsal, function: Any, state_dict: Any, strict: Any = True, *_: Any, **kwargs: Any
) -> Any:
    if not _is_known(state_dict):
        rehearsal.recorder.loads.has_unknown_checkpoint = True
    elif is_model(model := getattr(function, "__self__", None)):
        is_lenient = type(strict) in (bool, int) and not strict and not _may_rename(model, state_dict)
        rehearsal.recorder.observe(rehearsal.recorder.loads.note, model, state_dict, is_lenient)
        if kwargs.get("assign") is True:
            _replace_optimized(rehearsal, model, state_dict)
    return function(state_dict, strict)


def _note_values(
    rehearsal: Rehearsal, load: Any, model: Any, state_dict: Any, strict: Any = True, *_: Any, **__: Any
) -> Any:
    outcome, births, loads = load(model, state_dict), rehearsal.recorder.births, rehearsal.recorder.loads
    if not _is_known(state_dict):
        rehearsal.values.loaded(model, is_partial=strict is not True)
        return outcome
    left = births.loaded(model, state_dict, outcome.missing_keys)
    # A filter over a checkpoint that is not there leaves out every key.
    if loads.has_unknown_checkpoint or not loads.has_read_checkpoint or _may_rename(model, state_dict):
        births.may_have_loaded(left)
    else:
        rehearsal.recorder.observe(note_partial_load, rehearsal.recorder.recording, births, model, state_dict, left)
    return outcome


def _replace_optimized(rehearsal: Rehearsal, model: Any, state: Mapping[str, Any]) -> None:
    """`assign=True` puts new parameters in place of the old, which matters only to an optimizer that holds those."""
    held = {id(tensor) for optimizer, _ in rehearsal.training.optimizers for tensor in tensors_of(optimizer)}
    for name, old in list(model.named_parameters()):
        if name in state and id(old) in held:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, nn.Parameter(old.detach(), old.requires_grad))


def _is_known(state: Any) -> bool:
    return isinstance(state, Mapping) and not isinstance(state, UnknownWeights) and not any(map(doubt_of, state))


def _may_rename(model: Any, state: Mapping[str, Any]) -> bool:
    """Whether some key gets to a hook or an override, which may load it under another name."""
    for name, module in model.named_modules():
        is_overridden = not type(module)._load_from_state_dict.__module__.startswith("torch.nn.")
        if is_overridden or module._load_state_dict_pre_hooks:
            prefix = f"{name}." if name else ""
            if any(str(key).startswith(prefix) for key in state):
                return True
    return False


@functools.wraps(nn.Module.load_state_dict)
def _compare_keys(self: Any, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
    """Loads no value, and reports keys as a real load would."""
    if not _is_known(state_dict):
        return nn.modules.module._IncompatibleKeys([], [])
    own = self.state_dict()
    missing = [key for key in own if key not in state_dict]
    return nn.modules.module._IncompatibleKeys(missing, [key for key in state_dict if key not in own])
