"""Finds the pretrained models that a project's own scripts, configs and notes name."""

import os
import re
from collections import Counter

from freezelint.files.source import has_suffix
from freezelint.names.families import model_type_of

_AFTER_KEY = re.compile(
    r"""(?i:model|base|backbone|plm|llm|pretrain)\w*["']?(?:[ \t]*[=:][ \t]*|[ \t]+)\[?["']?([\w./-]+)"""
)
_LINK = re.compile(r"huggingface\.co/(?!datasets|docs|spaces|blog|papers)([\w.-]+/[\w.-]*\w)")
_HUB_ID = re.compile(
    r"[A-Za-z][\w-]*/[\w.-]+|(distil|al|ro|xlm-ro)?berta?-(base|large)[\w-]*|(distil)?gpt2(-\w+)?|t5-(small|base|large)"
)
_LOCAL = re.compile(r"(?i)(path|outputs?|models?|checkpoints?|ckpts?|weights|pretrain\w*|save\w*|results?|data|logs?)/")
_FILE = re.compile(r"\.(py|sh|json|ya?ml|pth?|bin|ckpt|safetensors|md|txt)$")


def named_models(texts: dict[str, str], script: str) -> list[str]:
    """Those in the files that mention the script come first, then the commonest."""
    counts: Counter[str] = Counter()
    near: set[str] = set()
    for path, text in sorted(texts.items()):
        found = [*_AFTER_KEY.findall(text), *_LINK.findall(text)] if not has_suffix(path, ".json") else []
        names = [name for name in found if _names_model(name)]
        counts.update(names)
        near.update(names if path == script or os.path.basename(script) in text else ())
    return sorted(counts, key=lambda name: (name not in near, not _HUB_ID.fullmatch(name), -counts[name]))


def _names_model(name: str) -> bool:
    """A hub id, or a folder on some other machine that is called after its architecture."""
    is_place = bool(_HUB_ID.fullmatch(name) and not _LOCAL.match(name)) or name.startswith(("/", "./", "../"))
    return is_place and not _FILE.search(name) and model_type_of(name) is not None
