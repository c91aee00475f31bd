"""safetensors: files are written and read as the rehearsal's own checkpoints."""

from typing import Any

from freezelint.probes.imports import after_import
from freezelint.worker.libraries.torch import load_state_dict
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import data


class _OpenTensors:
    """What `safe_open` gives."""

    def __init__(self, tensors: dict[str, Any]) -> None:
        self.keys = self.offset_keys = lambda: list(tensors)
        self.get_tensor = self.get_slice = tensors.__getitem__
        self.metadata = lambda: data("it depends on a checkpoint's metadata")

    def __enter__(self) -> "_OpenTensors":
        return self

    def __exit__(self, *_: Any) -> None:
        return None


def install(rehearsal: Rehearsal) -> None:
    save, load = rehearsal.checkpoints.save, rehearsal.checkpoints.load

    def patch(module: Any) -> None:
        module.save_file = lambda tensors, filename, *args, **kwargs: save(tensors, filename)
        module.save_model = lambda model, filename, *args, **kwargs: save(model.state_dict(), filename)
        module.load_file = lambda filename, *args, **kwargs: load(filename)
        module.serialize_file = lambda tensors, filename, *args, **kwargs: rehearsal.checkpoints.write({}, filename)

    def load_model(function: Any, model: Any, filename: Any, strict: Any = True, *args: Any, **kwargs: Any) -> Any:
        return load_state_dict(rehearsal, model.load_state_dict, load(filename), strict)

    after_import("safetensors.torch", patch)
    rehearsal.replace_calls("safetensors.*.save_file", lambda function, tensors, filename, **_: save(tensors, filename))
    rehearsal.replace_calls("safetensors.torch.load_model", load_model)
    rehearsal.replace_calls("*.safe_open", lambda function, filename, *args, **kwargs: _OpenTensors(load(filename)))
