"""The names that PEFT takes in `target_modules`, and what each of them reaches."""

from collections import defaultdict
from dataclasses import dataclass, field

from freezelint.records.tree import ModuleRow, Tree, leaf_of, lineage, parent_of

_ATTENTION = "MultiheadAttention"


@dataclass
class LoraTarget:
    name: str
    reaches: list[str] = field(default_factory=list)
    """The modules that get an adapter, or for fused experts the parameters."""
    refused: list[str] = field(default_factory=list)
    """Modules of the same name that PEFT cannot adapt, so that the name alone makes it raise."""
    is_fused: bool = False


def lora_targets(tree: Tree) -> list[LoraTarget]:
    """In the model's order."""
    by_ending = defaultdict(list)
    for name in filter(None, tree.names("modules")):
        by_ending[_ending(name)].append(tree.module[name])
    targets = []
    for ending, rows in by_ending.items():
        if any(_is_adaptable(tree, row) for row in rows):
            refused = [row.name for row in rows if not _is_adaptable(tree, row) and not _is_bypassed(tree, row)]
            targets.append(LoraTarget(ending, [row.name for row in rows if _is_adaptable(tree, row)], refused))
    for old, parameter in tree.fused.items():
        if fused := [name for name in tree.names("parameters") if leaf_of(name) == parameter]:
            targets.append(LoraTarget(old, fused, is_fused=True))
    return targets


def _ending(name: str) -> str:
    """Its last word. A number needs the word before it, as in `to_out.0`."""
    named = next((above for above in lineage(name) if not leaf_of(above).isdigit()), "")
    return name.removeprefix(parent_of(named) + ".") if parent_of(named) else name


def _is_adaptable(tree: Tree, row: ModuleRow) -> bool:
    if row.cls == _ATTENTION:
        return True
    is_refused = "Transpose" in row.cls or row.cls == "EmbeddingBag"
    return row.kind in ("linear", "embedding", "conv") and not is_refused and not _is_bypassed(tree, row)


def _is_bypassed(tree: Tree, row: ModuleRow) -> bool:
    """torch's attention reads the weight of its `out_proj` and never calls it, so an adapter there does nothing."""
    return tree.module[parent_of(row.name)].cls == _ATTENTION
