"""Tells from its text whether a file can change what trains without naming anything."""

import re

_TORCH = re.compile(r"torch|transformers|lightning|timm|diffusers|requires_grad")
# Each expression starts at a literal or at the start of a line, and repeats little, so that a search takes linear time.
_SURE_CHANGES = [
    re.compile(expression, re.MULTILINE)
    for expression in (
        r"""requires_grad(?:(?<=\.requires_grad)\s{0,80}=(?!=)|_\s{0,80}\(|["']\s{0,80},)""",
        r"freez\w{0,80}(?:\s{0,80}\(| as )",
        r"peft(?:\b|_model)(?<!\wpeft)|Peft\w{0,80}\.from_pretrained",
        r"\.(?<!self\.)(?:(?:add|load|set)_adapter|(?:add|register|set)_(?:sub)?module|register_parameter)\(",
        r"\.(?:reset_classifier|resize_token_embeddings|set_(?:in|out)put_embeddings|add_param_group)\(",
        r"\.out_(?:features|channels)(?<!self\.out_features)(?<!self\.out_channels)\s{0,80}=(?!=)",
        r"self\.\w{1,80} ?= ?(?:filter\([^\n]{0,120}?)?[\w.]{1,120}\.parameters\(\)",
        r"load_model\([^\n]{0,200}strict ?= ?False",
        r"setattr\(\s{0,80}[\w.]{0,80}(?:model|net)",
    )
]
_LOAD = re.compile(r"load_state_dict\s{0,80}\(")
_STRICT_OPTIONS = re.compile(r"(?:\s|,|(?:strict\s*=\s*)?True|assign\s*=\s*\w+\b)*")
_PUNCTUATION = re.compile(r"#.*|[()\[\]{},]")
_LONGEST_CALL = 1000
_ASSIGNMENT = re.compile(r"^[ \t]*(\w[\w.\[\]-]{0,200}) ?= ?(?!=)(?:\(\s{0,80})?([\w.]{1,200})(\(?)", re.MULTILINE)
_PART = re.compile(r"(.+)(?:\.(\w+)|\[-?\d+\])")
_MODEL = re.compile(r"model|net\b|backbone|encoder|decoder|classifier", re.IGNORECASE)
_HEAD = re.compile(r"(?:\b|_)(?:fc\d?|heads?|classifier|predictor|linear|score|logits)$")
_SETTINGS = re.compile(r"(?:args|cfg|config|opts?|os|sys)\b")
_PARAMETERS_OF_A_PART = re.compile(r"[\w\]]\.(?<!self\.)\w{1,80}\.parameters\(|\]\.parameters\(")
_OPTIMIZER = re.compile(r"optim|Adam|SGD")
_OPTIMIZED = re.compile(
    r"(?:Adam\w{0,9}|SGD|RMSprop|optim\.\w{1,20})\([^()]{0,80}?(?<![\w.])([\w.]{1,80})\.parameters\("
)
_GROWS = re.compile(r"assign ?= ?True|(?:model|net|layers|blocks|heads)\.(?:append|extend|insert)\((?:torch\.)?nn\.")
_REBUILDS_A_PART = re.compile(
    r"def (?!__init__)\w{1,80}\(self[^\n]{0,200}\n(?:(?![ \t]{0,20}def )[^\n]{0,200}\n){0,12}?"
    r"[ \t]{1,20}self\.\w{1,80} ?= ?(?:torch\.)?nn\.(?:Linear|Sequential|Conv|Embedding|Parameter)"
)
_PART_NAME = re.compile(r"(?:head|fc|classifier|backbone|body|trunk|encoder|decoder|base|base_model)$")


def changes_training(text: str) -> bool:
    """Whether a file has a line that can change what trains without naming anything, so that its state is checked."""
    return (
        any(expression.search(text) for expression in _SURE_CHANGES)
        or any(_may_be_lenient(text[call.end() : call.end() + _LONGEST_CALL]) for call in _LOAD.finditer(text))
        or bool(_OPTIMIZER.search(text) and _PARAMETERS_OF_A_PART.search(text))
        or _replaces_a_part(text)
        or _may_outgrow_its_optimizer(text)
    )


def uses_torch(text: str) -> bool:
    """Other libraries have a `parameters()` or a `require_grad` of their own, which behave differently."""
    return bool(_TORCH.search(text)) and not re.search(r"(?:import|from) (?:paddle|mlx|jittor|mindspore)\b", text)


def _may_be_lenient(arguments: str) -> bool:
    """Takes what follows `load_state_dict(`. A `strict` that is not plainly True may be False."""
    depth, first_comma = 0, None
    for mark in _PUNCTUATION.finditer(arguments):
        if mark[0] in "([{":
            depth += 1
        elif mark[0] in ")]}":
            depth -= 1
        elif mark[0] == "," and depth == 0 and first_comma is None:
            first_comma = mark.start()
        if depth < 0:
            return first_comma is not None and not _STRICT_OPTIONS.fullmatch(arguments[first_comma : mark.start()])
    return True


def _replaces_a_part(text: str) -> bool:
    """`model.fc = Head(...)` and `net.layers[-1] = head`, but not a class that builds its own parts."""
    has_torch = uses_torch(text)
    for target, value, is_call in _ASSIGNMENT.findall(text):
        part = _PART.fullmatch(target)
        if not part or part[1] == "self" or _SETTINGS.match(target) or value in ("True", "False", "None"):
            continue
        owner, attribute = part[1], part[2]
        is_model = bool(_MODEL.search(owner)) and not owner.endswith("config")
        is_constructed = is_call and value.rpartition(".")[2][:1].isupper()
        is_head = _HEAD.search(attribute or owner) or _HEAD.search(value)
        if (has_torch or is_model) and (is_constructed or is_head):
            return True
        if has_torch and is_model and not value[0].isdigit():
            return True
    return False


def _may_outgrow_its_optimizer(text: str) -> bool:
    """What an optimizer was given may not be the model that trains: it is rebuilt, extended, or one part of it."""
    given = list(_OPTIMIZED.finditer(text))
    if given and (_GROWS.search(text) or _REBUILDS_A_PART.search(text)):
        return True
    for found in given:
        name = re.escape(found[1])
        is_rebuilt = re.compile(rf"^[ \t]*{name} ?= ?(?!{name}\.(?:to|cuda)\()", re.MULTILINE).search(text, found.end())
        if is_rebuilt or _PART_NAME.search(found[1]):
            return True
    return False
