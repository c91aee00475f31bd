"""torchvision: pretrained models are built without their weights."""

import functools
import sys
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.training.checkpoints import UnknownWeights
from freezelint.worker.unknowns.doubts import BUILT_FROM


def install(rehearsal: Rehearsal) -> None:
    after_import("torchvision.models._api", _skip_downloads)
    rehearsal.watchers.append(_watch_builders)


def _skip_downloads(module: Any) -> None:
    module.load_state_dict_from_url = lambda *args, **kwargs: UnknownWeights()


def _watch_builders(function: Any, name: str, *arguments: Any) -> Any:
    return functools.partial(_name_model, name) if name.startswith("torchvision.models.") else None


def _name_model(builder: str, model: Any) -> None:
    if is_model(model):
        version = sys.modules["torchvision"].__version__
        vars(model).setdefault(BUILT_FROM, f"{builder.rpartition('.')[2]} (torchvision {version})")
