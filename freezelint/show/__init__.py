"""`freezelint show`: the model as it stands when training begins."""

DIALECTS = {
    "substring": ("substring", "parameters"),
    "prefix": ("prefix", "parameters"),
    "suffix": ("suffix", "parameters"),
    "glob": ("fnmatch", "parameters"),
    "regex": ("regex-search", "parameters"),
    "lora": ("dot-suffix", "modules"),
    "lora-regex": ("regex-fullmatch", "modules"),
}
"""For each choice of `--dialect`: how a pattern is matched, and against which names."""
