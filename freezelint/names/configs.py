"""Tells configs of models and training from other settings, by their names and fields."""

import re

CONFIG_NAME = r"\w*(?:Config|Configuration|Conf|Cfg|Arguments|Args|Settings|Options|Opts|Params|[hH]yper[pP]arameters)"
_TRAINING_NAME = re.compile(
    r"Train|Fine_?[tT]un|Optim|Model|Lo[Rr][Aa]|Encoder|Decoder|Backbone|Transformer|GPT|Net(?![a-z])|Freez|HParams|Hyper"
)
_TRAINING_FIELD = re.compile(
    r"(?<![^\W_])(?:lr|learning_rate|epochs?|weight_decay|dropout|hidden_(?:size|dim)|d_model|n(?:um)?_(?:layers?|heads?|classes)"
    r"|warmup|vocab_size|embed_dim|optimizer|freeze|frozen|lora|backbone|grad_clip|momentum)(?![^\W_])"
)


def is_training_config(name: str, fields: str) -> bool:
    """`fields` is any text that holds the names of its fields."""
    return bool(re.fullmatch(CONFIG_NAME, name) and (_TRAINING_NAME.search(name) or _TRAINING_FIELD.search(fields)))
