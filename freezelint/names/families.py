"""Tells the architecture that the name of a checkpoint stands for."""

import re

_MODEL_TYPES = {
    r"llama|vicuna|alpaca|smollm": "llama",
    r"qwen-?3(?!\.\d)": "qwen3",
    r"qwen-?(2|1[._]5)": "qwen2",
    r"mistral": "mistral",
    r"gemma": "gemma",
    r"xlm-roberta": "xlm-roberta",
    r"(?<!chinese-)roberta|codebert": "roberta",
    r"deberta-v[23]": "deberta-v2",
    r"distilbert": "distilbert",
    r"albert": "albert",
    r"electra": "electra",
    r"(?<![a-z])(bio|sci|mac)?bert(?![a-z])|chinese-roberta": "bert",
    r"gpt-?2": "gpt2",
    r"pythia|gpt-neox": "gpt_neox",
    r"(?<![a-z])opt-\d": "opt",
    r"bloomz?-": "bloom",
    r"(?<![a-z])t5": "t5",
    r"(?<![a-z])bart": "bart",
    r"whisper": "whisper",
    r"wav2vec2": "wav2vec2",
    r"clip-vit": "clip",
    r"(?<![a-z])vit-(base|large)": "vit",
}
_OF_ANOTHER_KIND = re.compile(r"vl\b|vision|llava|video|audio|omni|moe|a\d+b|gptq|awq|gguf|gemma-?3|llama-?4")


def model_type_of(name: str) -> str | None:
    """Of a hub id or a path, from its last part that names one. On Kaggle, three more folders follow it."""
    for part in reversed(re.split(r"[/\\]", name.lower())[-4:]):
        kind = next((kind for words, kind in _MODEL_TYPES.items() if re.search(words, part.replace("_", "-"))), None)
        if kind:
            return None if _OF_ANOTHER_KIND.search(part) else kind
    return None
