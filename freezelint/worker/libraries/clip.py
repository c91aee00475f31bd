"""OpenAI's CLIP, whose code reads the architecture from the shapes in a checkpoint that a rehearsal does not fetch."""

import functools
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from freezelint.probes.imports import after_import
from freezelint.records.certainty import Doubt
from freezelint.worker.rehearsal import Rehearsal
from freezelint.worker.unknowns.standin import StandIn

Shapes = Iterator[tuple[str, tuple[int, ...]]]
_CONTEXT, _VOCABULARY, _TEXT_LAYERS = 77, 49408, 12


class _Architecture(NamedTuple):
    layers: int | tuple[int, ...]
    width: int
    resolution: int
    embedding: int
    text_width: int
    patch: int = 32


_CHECKPOINTS = {
    "RN50.pt": _Architecture((3, 4, 6, 3), 64, 224, 1024, 512),
    "RN101.pt": _Architecture((3, 4, 23, 3), 64, 224, 512, 512),
    "RN50x4.pt": _Architecture((4, 6, 10, 6), 80, 288, 640, 640),
    "RN50x16.pt": _Architecture((6, 8, 18, 8), 96, 384, 768, 768),
    "RN50x64.pt": _Architecture((3, 15, 36, 10), 128, 448, 1024, 1024),
    "ViT-B-32.pt": _Architecture(12, 768, 224, 512, 512),
    "ViT-B-16.pt": _Architecture(12, 768, 224, 512, 512, patch=16),
    "ViT-L-14.pt": _Architecture(24, 1024, 224, 768, 768, patch=14),
    "ViT-L-14-336px.pt": _Architecture(24, 1024, 336, 768, 768, patch=14),
}


class _Archive:
    """A TorchScript model that is only asked for its tensors."""

    def __init__(self, architecture: _Architecture) -> None:
        self._architecture = architecture
        self.eval = self.float = self.cpu = lambda: self

    def state_dict(self) -> dict[str, Any]:
        sizes = {"input_resolution": (), "context_length": (), "vocab_size": ()}
        shapes = {**sizes, **dict(_shapes(self._architecture))}
        return {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(StandIn(Doubt("it depends on the TorchScript code in a CLIP checkpoint")), name)


def install(rehearsal: Rehearsal) -> None:
    load = torch.jit.load

    @functools.wraps(load)
    def load_archive(f: Any, *args: Any, **kwargs: Any) -> Any:
        path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", "")
        architecture = _CHECKPOINTS.get(os.path.basename(str(path)))
        return _Archive(architecture) if architecture else load(f, *args, **kwargs)

    def download(url: str, *args: Any, **kwargs: Any) -> str:
        with open(os.path.join(tempfile.mkdtemp(), os.path.basename(url)), "wb") as file:
            return file.name

    torch.jit.load = load_archive
    rehearsal.disk.known_files.update(_CHECKPOINTS)
    after_import("clip.clip", lambda module: setattr(module, "_download", download))


def _shapes(clip: _Architecture) -> Shapes:
    yield from _vision_transformer(clip, clip.layers) if isinstance(clip.layers, int) else _resnet(clip, clip.layers)
    yield from _transformer("transformer", _TEXT_LAYERS, clip.text_width)
    yield "token_embedding.weight", (_VOCABULARY, clip.text_width)
    yield "positional_embedding", (_CONTEXT, clip.text_width)
    yield "text_projection", (clip.text_width, clip.embedding)
    yield "logit_scale", ()
    yield from _layer("ln_final", clip.text_width)


def _layer(name: str, *shape: int) -> Shapes:
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]


def _transformer(name: str, layers: int, width: int) -> Shapes:
    for block in (f"{name}.resblocks.{number}" for number in range(layers)):
        yield f"{block}.attn.in_proj_weight", (3 * width, width)
        yield f"{block}.attn.in_proj_bias", (3 * width,)
        yield from _layer(f"{block}.attn.out_proj", width, width)
        yield from _layer(f"{block}.ln_1", width)
        yield from _layer(f"{block}.mlp.c_fc", 4 * width, width)
        yield from _layer(f"{block}.mlp.c_proj", width, 4 * width)
        yield from _layer(f"{block}.ln_2", width)


def _vision_transformer(clip: _Architecture, layers: int) -> Shapes:
    yield "visual.class_embedding", (clip.width,)
    yield "visual.positional_embedding", ((clip.resolution // clip.patch) ** 2 + 1, clip.width)
    yield "visual.proj", (clip.width, clip.embedding)
    yield "visual.conv1.weight", (clip.width, 3, clip.patch, clip.patch)
    yield from _layer("visual.ln_pre", clip.width)
    yield from _transformer("visual.transformer", layers, clip.width)
    yield from _layer("visual.ln_post", clip.width)


def _convolution(name: str, norm: str, inputs: int, outputs: int, kernel: int) -> Shapes:
    yield f"{name}.weight", (outputs, inputs, kernel, kernel)
    yield from ((f"{norm}.{tensor}", (outputs,)) for tensor in ("weight", "bias", "running_mean", "running_var"))
    yield f"{norm}.num_batches_tracked", ()


def _numbered(block: str, channels: list[int], kernels: list[int]) -> Shapes:
    for number, sizes in enumerate(zip(channels, channels[1:], kernels, strict=False), 1):
        yield from _convolution(f"{block}.conv{number}", f"{block}.bn{number}", *sizes)


def _resnet(clip: _Architecture, stages: tuple[int, ...]) -> Shapes:
    inputs = clip.width
    yield from _numbered("visual", [3, inputs // 2, inputs // 2, inputs], [3, 3, 3])
    for level, depth in enumerate(stages):
        width = clip.width * 2**level
        for number in range(depth):
            block = f"visual.layer{level + 1}.{number}"
            yield from _numbered(block, [inputs, width, width, 4 * width], [1, 3, 1])
            if not number:
                yield from _convolution(f"{block}.downsample.0", f"{block}.downsample.1", inputs, 4 * width, 1)
            inputs = 4 * width
    yield "visual.attnpool.positional_embedding", ((clip.resolution // clip.patch) ** 2 + 1, inputs)
    for projection, outputs in (("k", inputs), ("q", inputs), ("v", inputs), ("c", clip.embedding)):
        yield from _layer(f"visual.attnpool.{projection}_proj", outputs, inputs)
