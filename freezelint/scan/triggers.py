"""Words without which a file can hold no site, so that most files are never parsed."""

import re
from functools import cache

from freezelint.catalogue import consumers

NAME_METHODS = ("named_parameters", "named_modules", "named_children", "named_buffers", "state_dict")
_WORDS = "named_param named_modules named_children named_buffers _grad reez rozen state_dict trainable decay".split()
_WORDS += ["_gard", "sgrad", ".parameters()", ".modules()", ".children()", ".buffers()"]
NAME_HELPER = r"\w*(?:freez|frozen|trainable|decay)\w*"
"""A function to which another file may hand one name, as in `is_frozen(name, keys)`."""
NAME_PARAMETER = r"n|(?:(?:p|param|parameter|module|layer|var|full)_?)?name"
NAME_TRIGGER = (
    r"named_(?:param|modules|children|buffers)|\.\s*state_dict\s*\("
    rf"|def {NAME_HELPER}\(\s*(?:self,\s*)?(?:{NAME_PARAMETER})\b"
)
FREEZE_HELPER = r"(?:_?(?:un)?freeze|_?set_(?:\w+_)?(?:requires_grad|trainable)|requires_grad|toggle_grad)\w*"
_KEPT_ITERATOR = (
    r"\w *= *(?:(?:filter|chain|map|itertools\.chain)?\([^\n]*|[\w.\[\]]+)\.(?:parameters|modules|children|buffers)\(\)"
)
_CHANGES_TRAINING = re.compile(
    r"\.\s*requires_grad(?:_\s*\(|\s*=(?!=))|load_state_dict\((?:[^\n]*,\s*False\b|[^=]*(?:=[^=]*)?strict\s*=(?!\s*True))|get_peft_model\(|Peft\w*\.from_pretrained"
    r"|\.out_(?:features|channels)\s*=(?!=)(?<!self\.out_features =)(?<!self\.out_channels =)|\b(?:un)?freeze\w*\("
    r"|^[ \t]*(?!self\.\w+\s*=)[\w.\[\]-]+(?:\.\w+|\])\s*=\s*(?:torch\.)?(?:nn\.)?(?:Linear|Sequential|Conv\dd|\w*(?:Head|Classifier|Predictor))\("
    r"|(?:optim\.\w+|Adam\w*|SGD)\(\s*(?:params=)?(?!self\.\w+\.param)\w+(?:\.\w+|\[[^\]]+\])+\.parameters\(",
    re.MULTILINE,
)
_FREEZE_TRIGGER = (
    rf"{_KEPT_ITERATOR}|\.\s*req\w+(?:grad|gard)(?:_\s*\(|\w*\s*=)|\b{FREEZE_HELPER}\s*\(|[\"']requires_grad[\"']\s*,"
)


@cache
def _consumer_words() -> tuple[str, ...]:
    words = []
    for consumer in consumers().values():
        words += [
            re.split(r"[.*]", callee)[-1] if "*" not in callee[1:] else callee.split(".")[0]
            for callee in consumer.callees
        ]
        if not consumer.model:
            words += [argument.name for argument in consumer.arguments]
    return tuple(dict.fromkeys(words))


@cache
def site_trigger() -> re.Pattern[str]:
    return re.compile("|".join([NAME_TRIGGER, _FREEZE_TRIGGER, *map(re.escape, _consumer_words())]))


def has_site_trigger(data: bytes) -> bool:
    # Plain searches are far quicker than the expression, which only sees the neighbourhood of their hits.
    if any(word.encode() in data for word in _consumer_words()):
        return True
    for word in _WORDS:
        position = data.find(word.encode())
        while position >= 0:
            if site_trigger().search(data[max(0, position - 120) : position + 200].decode(errors="replace")):
                return True
            position = data.find(word.encode(), position + 1)
    return False


def changes_training(text: str) -> bool:
    """Whether a file has a line that can change what trains without naming anything, so that its state is checked."""
    return bool(_CHANGES_TRAINING.search(text))


def has_comment_trigger(data: bytes) -> bool:
    return b"freezelint:" in data or b"freezelint :" in data or (b"FZ" in data and b"noqa" in data.lower())
