"""Roles such as bias, norm and query, which every architecture spells in its own way."""

import re

from freezelint.files.catalogue import role_spellings
from freezelint.records.tree import TensorRow, Tree, leaf_of, parent_of

_ATTENTION_ROLES = ("query", "key", "value", "attention-output")
_ATTENTION = re.compile("attn|attention", re.IGNORECASE)


def roles_of(pattern: str) -> list[str]:
    """The roles that the pattern is a known spelling of."""
    core, leaf = _core_and_leaf(pattern)
    if not core:
        return ["bias"] if leaf == "bias" else []
    return [role for role, known in role_spellings().items() if core in known["spellings"] + known.get("fused", [])]


def optional_parts_under(tree: Tree, pattern: str) -> list[str]:
    """The roles of a pattern such as `backbone.mask_token`, if the model has the part before the last dot."""
    owner, leaf = parent_of(pattern), leaf_of(pattern)
    is_there = owner and any(f".{row.name}".endswith(f".{owner}") for row in tree.modules)
    return list(filter(is_optional_part, roles_of(leaf))) if is_there else []


def is_optional_part(role: str) -> bool:
    """A token or table that only some members of a family of models have."""
    return "marks" in role_spellings()[role]


def tensors_in_role(tree: Tree, role: str, pattern: str) -> list[TensorRow] | None:
    """The parameters that the pattern would be after in this model, or None when they cannot be told."""
    if role == "bias":
        return [row for row in tree.parameters if row.name.endswith("bias") or leaf_of(row.name).startswith("bias_")]
    if is_optional_part(role):
        return [row for row in tree.parameters if re.search("|".join(role_spellings()[role]["marks"]), row.name)]
    owners = _modules_in_role(tree, role)
    if not owners and role in _ATTENTION_ROLES and any(_ATTENTION.search(row.name + row.cls) for row in tree.modules):
        return None
    if not owners and role.startswith("feed-forward"):
        return None  # Nearly every model has such layers, if under a spelling that is not known or as fused experts.
    rows = tree.parameters_under(owners)
    leaf = _core_and_leaf(pattern)[1]
    return [row for row in rows if leaf_of(row.name) == leaf] if leaf else rows


def _core_and_leaf(pattern: str) -> tuple[str, str]:
    core = re.sub(r"^(\^|\.\*|\*|\\?\.)+|(\$|\.\*|\*|\\?\.)+$", "", pattern).replace("\\.", ".")
    if leaf_of(core) in ("weight", "bias"):
        return parent_of(core), leaf_of(core)
    return core, ""


def _modules_in_role(tree: Tree, role: str) -> list[str]:
    if role in ("norm", "embedding"):
        return [row.name for row in tree.modules if row.kind == role]
    known = role_spellings()[role]
    suffixes = tuple("." + spelling for spelling in known["spellings"] + known.get("fused", []))
    named = [row for row in tree.modules if ("." + row.name).endswith(suffixes)]
    if role == "head":
        # `fc` or `output` inside a numbered block is no head; an unnamed last layer outside any block is.
        heads = [row.name for row in named if not re.search(r"\d", row.name)]
        last = [row.name for row in tree.modules if row.kind == "linear"][-1:]
        outside = (name for name in last if name.count(".") <= 1 and "pooler" not in name)
        return heads or [name for name in outside if not roles_of(leaf_of(name))]
    if role.startswith("feed-forward"):
        return [row.name for row in named if row.kind == "linear"]
    inside = [row.name for row in named if row.kind in ("linear", "conv") and _in_attention(tree, row.name)]
    packed = [row.name for row in tree.parameters if leaf_of(row.name) == "in_proj_weight"]
    return inside if role == "attention-output" else inside + packed


def _in_attention(tree: Tree, name: str) -> bool:
    return bool(_ATTENTION.search(name + tree.module[parent_of(name)].cls))
