"""Finds the hub models that a project's own scripts, configs and notes name."""

import os
import re
from collections import Counter

_FAMILY = (
    r"bert|gpt|t5|bart|llama|qwen|mistral|mixtral|gemma|phi-|opt-|bloom|falcon|pythia|smollm|electra|xlnet|whisper"
    r"|wav2vec|vit-|clip-|dino|swin|diffusion"
)
_AFTER_KEY = re.compile(r"""(?i:model|base|backbone|plm|llm)\w*["']?(?:[ \t]*[=:][ \t]*|[ \t]+)\[?["']?([\w./-]+)""")
_LINK = re.compile(r"huggingface\.co/(?!datasets|docs|spaces|blog|papers)([\w.-]+/[\w.-]*\w)")
_WITH_OWNER = re.compile(rf"[A-Za-z][\w-]*/(?=.*(?i:{_FAMILY}))[\w.-]+")
_WITHOUT_OWNER = re.compile(
    r"(distil|al|ro|xlm-ro)?berta?-(base|large)[\w-]*|(distil)?gpt2(-\w+)?|t5-(small|base|large)"
)
_LOCAL = re.compile(
    r"(?i)(path|outputs?|models?|checkpoints?|ckpts?|weights|pretrain\w*|save\w*|results?|data|logs?|configs?)/"
    r"|.*\.(py|sh|json|ya?ml|pth?|bin|ckpt|safetensors|md|txt)$"
)


def named_models(texts: dict[str, str], script: str) -> list[str]:
    """Those in the files that mention the script come first, then the commonest."""
    counts: Counter[str] = Counter()
    near: set[str] = set()
    for path, text in sorted(texts.items()):
        found = [*_AFTER_KEY.findall(text), *_LINK.findall(text)] if not path.endswith(".json") else []
        names = [name for name in found if _is_hub_id(name)]
        counts.update(names)
        near.update(names if path == script or os.path.basename(script) in text else ())
    return sorted(counts, key=lambda name: (name not in near, -counts[name]))


def _is_hub_id(name: str) -> bool:
    return bool(_WITHOUT_OWNER.fullmatch(name) or _WITH_OWNER.fullmatch(name)) and not _LOCAL.match(name)
