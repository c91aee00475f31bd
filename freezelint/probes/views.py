"""The names on offer to a library call, where the name tree alone does not have them."""

from contextlib import suppress
from functools import reduce
from typing import Any

import torch

from freezelint.names.dialects import BadPatternError, matcher
from freezelint.names.suggest import nearest
from freezelint.names.tree import Tree, leaf_of, parent_of
from freezelint.trace import Doubt, Use


def complete(use: Use, model: Any, tree: Tree, creates: bool) -> None:
    """`creates` says that the call adds what it does not find."""
    texts = [pattern.text for pattern in use.patterns]
    if use.offered == "attributes":
        others = [text for text in texts if text not in tree.module and text not in tree.tensor and _has(model, text)]
        use.offered = tree.names("all") + others if others else "all"
    elif use.offered == "graph":
        use.offered, doubt = _graph_nodes(model)
        use.doubt = use.doubt or doubt
    if use.dialect == "same-layer-index":
        use.options["indexes"] = _shared_indexes(texts, tree.names("all"))
    if creates:
        new = (text for text in texts if parent_of(text) in tree.module and not _near_a_sibling(text, tree))
        use.options["spare"] = dict.fromkeys(new, "the call adds it as a new part")


def _has(model: Any, path: str) -> bool:
    try:
        reduce(getattr, path.split("."), model)
    except AttributeError:
        return False
    return True


def _near_a_sibling(path: str, tree: Tree) -> bool:
    siblings = [leaf_of(name) for name in tree.names("all") if name and parent_of(name) == parent_of(path)]
    leaf = leaf_of(path)
    return any(near not in leaf or len(leaf) - len(near) < 2 for near in nearest(leaf, siblings)) and not leaf.isdigit()


def _graph_nodes(model: Any) -> tuple[list[str], Doubt | None]:
    try:
        from torchvision.models.feature_extraction import get_graph_node_names

        with torch.random.fork_rng(devices=[]):
            training, evaluating = get_graph_node_names(model, suppress_diff_warning=True)
    except Exception as error:
        return [], Doubt(f"the model could not be traced: {type(error).__name__}")
    return list(dict.fromkeys([*training, *evaluating])), None


def _shared_indexes(patterns: list[str], names: list[str]) -> list[str]:
    """A pattern that matches nothing at all is left out, so that it alone gets the blame."""
    found = []
    for pattern in patterns:
        with suppress(BadPatternError):
            matches: Any = matcher("same-layer-index", pattern)
            found.append({hit[1] for hit in map(matches, names) if hit})
    return sorted(set.intersection(*filter(None, found))) if any(found) else []
