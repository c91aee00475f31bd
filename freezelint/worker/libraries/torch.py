"""torch: models are built but never run, there appears to be one GPU, and training begins at a backward."""

import ast
import re
import weakref
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from freezelint.probes.snapshot import is_model
from freezelint.records.certainty import Cause, Doubt
from freezelint.worker.models.doubts import ABSENT_BASE, DOUBT, LOOP, doubt_model, under_construction
from freezelint.worker.models.sizes import GUESSED
from freezelint.worker.stage import FORWARD, Stage
from freezelint.worker.tolerance.standin import StandIn, data, doubt_of, guesses, may_be_model

_MODEL_BASES = ("Module", "Model", "LightningModule", "Net")
_RUNS_A_MODEL = re.compile(r"forward(_train|_features)?|extract_feat")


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


def install(stage: Stage) -> None:
    _watch_construction(stage)
    _skip_forward_passes(stage)
    _watch_optimizers(stage)
    StandIn.base_for = lambda base: _base_class(base, _defines_a_model(stage))
    for move in ("to", "cuda", "cpu", "to_empty", "half", "bfloat16", "float", "double", "share_memory"):
        setattr(nn.Module, move, lambda self, *args, **kwargs: self)
    nn.Module.compile = lambda self, *args, **kwargs: None
    torch.compile = _compile

    def backward(*args: Any, **kwargs: Any) -> None:
        stage.training_begins()

    torch.Tensor.backward = torch.autograd.backward = backward
    stage.replace_calls("torch.amp.*GradScaler.step", backward)
    stage.replace_calls("torch.cuda.is_available torch.cuda.is_bf16_supported", lambda *args, **kwargs: True)
    stage.replace_calls("torch.cuda.device_count", lambda *args: 1)
    stage.replace_calls("torch.cuda.current_device", lambda *args: 0)
    stage.replace_calls("torch.cuda.*", lambda *args, **kwargs: data("it depends on the GPU"))
    stage.replace_calls("torch.set_default_device torch.set_default_tensor_type", lambda *args, **kwargs: None)
    stage.replace_calls(
        "torch.jit._script.script torch.jit._trace.trace", lambda function, value, *args, **kwargs: value
    )
    stage.replace_calls(
        "torch.utils.data.* torchvision.datasets.* torchvision.transforms.* timm.data.* torchaudio.datasets.*",
        lambda *args, **kwargs: StandIn(stage.skipped("the dataset"), False),
    )


def _compile(model: Any = None, **kwargs: Any) -> Any:
    if model is None:
        return _compile
    return OptimizedModule(model) if isinstance(model, nn.Module) else model


def _watch_construction(stage: Stage) -> None:
    initialise, assign, add = nn.Module.__init__, nn.Module.__setattr__, nn.Module.add_module

    def note_construction(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        stage.models_built += 1
        stage.training.built.append(weakref.ref(self))
        if guesses.open_loops:
            vars(self)[LOOP] = guesses.open_loops[-1]

    def set_attribute(self: Any, name: str, value: Any) -> None:
        if type(value) is not StandIn:
            stage.recorder.observe(stage.training.assignments.note, self, name, value)
            return assign(self, name, value)
        if name == "out_features":
            stage.recorder.observe(stage.training.assignments.note, self, name, value)
        replaces_part = name in vars(self).get("_modules", ())
        if may_be_model(value) or replaces_part:
            doubt_model(self, value.__doubt__, whole=False)
        if name not in vars(self).get("_parameters", ()) and name not in vars(self).get("_buffers", ()):
            vars(self).get("_modules", {}).pop(name, None)
            vars(self)[name] = value
        return None

    def add_module(self: Any, name: str, module: Any) -> None:
        if doubt := doubt_of(module) or doubt_of(name):
            doubt_model(self, doubt, whole=False)
        stage.recorder.observe(stage.training.assignments.note, self, str(name), module)
        add(self, str(name), _Unknown(doubt) if type(module) is StandIn else module)

    nn.Module.__init__, nn.Module.__setattr__, nn.Module.add_module = note_construction, set_attribute, add_module

    def parameter(function: Any, data: Any = None, requires_grad: Any = True) -> Any:
        # Pretrained vectors come from files; their values change no name.
        return function(torch.zeros(8, 8) if type(data) is StandIn else data, bool(requires_grad))

    def buffer(function: Any, name: str, tensor: Any, persistent: bool = True) -> None:
        function(name, torch.zeros(8) if type(tensor) is StandIn else tensor, persistent)

    def embedding(function: Any, embeddings: Any, freeze: Any = True, **kwargs: Any) -> Any:
        layer = function(torch.zeros(8, 8) if type(embeddings) is StandIn else embeddings, bool(freeze))
        vars(layer)[GUESSED] = ("weight",) * (type(embeddings) is StandIn)
        return layer

    stage.replace_calls("torch.nn.parameter.Parameter", parameter)
    stage.replace_calls("torch.nn.modules.module.Module.register_buffer", buffer)
    stage.replace_calls("torch.nn.modules.sparse.Embedding.from_pretrained", embedding)


class _Unknown(nn.Module):
    """Holds the place of a submodule that could not be built."""

    def __init__(self, doubt: Doubt | None) -> None:
        super().__init__()
        self.__dict__[DOUBT] = doubt


def _defines_a_model(stage: Stage) -> bool:
    """Whether the class statement that is running has a single base, and a `forward`."""
    place = stage.program.here()
    statement = stage.program.files[place.path].statement_at(place.span.line) if place else None
    methods = statement.body if isinstance(statement, ast.ClassDef) and len(statement.bases) == 1 else []
    return any(isinstance(method, ast.FunctionDef) and _RUNS_A_MODEL.fullmatch(method.name) for method in methods)


def _base_class(base: StandIn, has_forward: bool) -> type:
    """What a class inherits from when its real base could not be imported."""
    is_module = may_be_model(base) and (has_forward or base.__path__name__.endswith(_MODEL_BASES))

    class Inherited(nn.Module if is_module else object):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            if is_module and not base.__path__name__.endswith("LightningModule"):
                doubt_model(self, base.__doubt__, whole=False)

        def __init_subclass__(cls, **kwargs: Any) -> None:
            """Accepts the keywords that the real base would."""

    setattr(Inherited, ABSENT_BASE, base.__doubt__)
    return Inherited


def _skip_forward_passes(stage: Stage) -> None:
    """Constructors may probe shapes with a forward pass, and libraries may trace one; the script's own are skipped."""

    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        is_traced = any(type(value).__name__ == "Proxy" for value in args)
        if is_traced or (under_construction() is not None and not any(map(doubt_of, args))):
            return model(*args, **kwargs)
        stage.steps += under_construction() is None
        stage.training.called(model if is_model(model) else model.__self__)
        return StandIn(replace(stage.skipped("the forward pass"), cause=Cause.FORWARD_PASS), False)

    stage.replace_calls(f"{FORWARD} *.GenerationMixin.generate peft.*.generate", call)


def _watch_optimizers(stage: Stage) -> None:
    optimizer = torch.optim.Optimizer
    # These wrappers import the compiler, which takes a second and changes nothing here.
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        setattr(optimizer, name, getattr(getattr(optimizer, name), "__wrapped__", getattr(optimizer, name)))
    initialise, add_group = optimizer.__init__, optimizer.add_param_group

    def note_optimizer(self: Any, params: Any, defaults: dict[str, Any]) -> None:
        stage.training.optimizers.append((self, stage.program.here()))
        groups = params if isinstance(params, torch.Tensor) else list(params)
        # An empty list would raise, where FZ202 can say why it is empty.
        initialise(self, groups if len(groups) else [{"params": []}], defaults)

    def add_param_group(self: Any, group: dict[str, Any]) -> None:
        decay = group.get("weight_decay", self.defaults.get("weight_decay", 0))
        stage.recorder.witness.trace.decays.append(float(decay) if isinstance(decay, int | float) else 1.0)
        add_group(self, group)

    optimizer.__init__, optimizer.add_param_group = note_optimizer, add_param_group
    optimizer.zero_grad = lambda self, *args, **kwargs: None
