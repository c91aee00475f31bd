"""torchvision: pretrained models are built without their weights."""

import functools
import sys
from typing import Any

from freezelint.probes.imports import after_import
from freezelint.probes.snapshot import is_model
from freezelint.worker.models.doubts import BUILT_FROM
from freezelint.worker.stage import Stage
from freezelint.worker.training.checkpoints import UnknownWeights


def install(stage: Stage) -> None:
    after_import("torchvision.models._api", _skip_downloads)
    stage.watchers.append(_watch_builders)


def _skip_downloads(module: Any) -> None:
    module.load_state_dict_from_url = lambda *args, **kwargs: UnknownWeights()


def _watch_builders(function: Any, name: str, *arguments: Any) -> Any:
    return functools.partial(_name_model, name) if name.startswith("torchvision.models.") else None


def _name_model(builder: str, model: Any) -> None:
    if is_model(model):
        version = sys.modules["torchvision"].__version__
        vars(model).setdefault(BUILT_FROM, f"{builder.rpartition('.')[2]} (torchvision {version})")
