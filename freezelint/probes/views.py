"""The names on offer to a library call, where the name tree alone does not have them."""

from contextlib import suppress
from functools import reduce
from typing import Any

import torch

from freezelint.names.alternatives import alternatives
from freezelint.names.dialects import DIALECTS, BadPatternError, shared_indexes
from freezelint.names.selector import Selector
from freezelint.names.tags import PREFIX
from freezelint.probes.tags import tags_of
from freezelint.records.certainty import Doubt
from freezelint.records.trace import Pattern, Use
from freezelint.records.tree import Tree, parent_of


def complete(use: Use, model: Any, tree: Tree, keywords: dict[str, Any]) -> None:
    texts = [pattern.text for pattern in use.patterns]
    if use.offered == "tagged":
        _as_the_library_does(use, model, tree, keywords)
    elif use.offered == "attributes":
        others = [text for text in texts if text not in tree.module and text not in tree.tensor and _has(model, text)]
        use.offered = tree.names("all") + others if others else "all"
    elif use.offered == "graph":
        use.offered, doubt = graph_nodes(model)
        use.doubt = use.doubt or doubt
    if use.dialect == "same-layer-index":
        use.options["indexes"] = shared_indexes(texts, tree.names("all"), use.options) or []


def _as_the_library_does(use: Use, model: Any, tree: Tree, keywords: dict[str, Any]) -> None:
    """freezelint's own functions take tags and any dialect, and want every inner alternative to match."""
    dialect, prefix, kind = (keywords.get(name) for name in ("dialect", "prefix", "kind"))
    use.dialect = dialect if type(dialect) is str and dialect in DIALECTS else use.dialect
    use.offered = f"{kind}+" if type(kind) is str and kind in ("modules", "parameters", "buffers") else "all"
    tags = tags_of(model)
    owners = {tag: list(map(parent_of, names)) for tag, names in tags.items()}
    use.options["tags"] = owners if kind == "modules" else tags
    use.options["prefix"] = prefix if type(prefix) is str else ""
    selector = Selector(tree, tags, use.dialect, use.options)
    for pattern in list(use.patterns):
        with suppress(BadPatternError):
            outer = {part.text for part in alternatives(use.dialect, pattern.text)}
            for miss in selector.select([pattern.text]).misses:
                if miss.text not in outer and not miss.text.startswith(PREFIX):
                    use.patterns.append(Pattern(miss.text, pattern.origin, pattern.given))


def _has(model: Any, path: str) -> bool:
    try:
        reduce(getattr, path.split("."), model)
    except AttributeError:
        return False
    return True


def graph_nodes(model: Any) -> tuple[list[str], Doubt | None]:
    try:
        from torchvision.models.feature_extraction import get_graph_node_names

        with torch.random.fork_rng(devices=[]):
            training, evaluating = get_graph_node_names(model, suppress_diff_warning=True)
    except Exception as error:
        return [], Doubt(f"the model could not be traced: {type(error).__name__}")
    return list(dict.fromkeys([*training, *evaluating])), None
