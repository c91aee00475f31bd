"""Finds in the syntax tree the code that sets a fixed part of a gradient to zero."""

import ast
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from freezelint.files.syntax_tree import name_of
from freezelint.probes.program import File, called_name
from freezelint.probes.readers import variables_of

_SAME_VALUES = ("clone", "detach", "contiguous")
_FILLS = ("masked_fill", "masked_fill_", "index_fill", "index_fill_")
_CHANGES_EACH_STEP = (
    "grad bernoulli bernoulli_ Bernoulli dropout multinomial randperm randint rand rand_like random uniform_".split()
)
_MAKES_A_MASK = ("zeros", "zeros_like", "ones", "ones_like", "new_zeros", "new_ones", "isin", "bool")
_TAKES_A_FORM = ("to", "type_as", "expand_as", "size")
_MOST_HOPS = 3


@dataclass(frozen=True)
class Masking:
    node: ast.expr | ast.stmt
    gradient: ast.expr
    """`p.grad`, or a variable that holds a gradient."""
    selector: ast.expr
    """The index of what is set to zero, or the factor."""
    is_product: bool = False
    """Only the factor's values tell a mask from a scale."""


@cache
def maskings_in_place(file: File) -> list[Masking]:
    """Those that change what a `.grad` holds."""
    if "grad" not in file.words:
        return []
    tree = variables_of(file)
    variables = {node for node in tree.all(ast.Name) if any(_is_grad(_whole(each)) for each in tree.values(node))}
    gradients = variables | {node for node in tree.all(ast.Attribute) if node.attr == "grad"}
    return [found for found in _maskings(file, file.nodes, gradients) if _is_written_back(file, found, gradients)]


def maskings_of_hook(file: File, hook: ast.FunctionDef | ast.Lambda, parameter: str) -> list[Masking]:
    nodes = list(ast.walk(hook))
    names = {parameter}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name_of(_whole(value)) in names:
                names.add(name)
    gradients = {node for node in nodes if (isinstance(node, ast.Name) and node.id in names) or _is_grad(node)}
    return [*_maskings(file, nodes, gradients), *_copies_into_zeros(file, nodes, gradients)]


def is_built_as_a_mask(file: File, factor: ast.expr) -> bool:
    """For a factor whose values are not at hand."""
    sources = _sources(file, factor)
    is_ratio = any(isinstance(node, ast.Div) for node in sources)
    return not is_ratio and any(name_of(node) in _MAKES_A_MASK for node in sources)


def _maskings(file: File, nodes: Iterable[ast.AST], gradients: Container[ast.AST]) -> Iterator[Masking]:
    for found in (each for node in nodes for each in _candidates(node)):
        if found.gradient in gradients and _is_fixed_part(file, found, gradients):
            yield found


def _candidates(node: ast.AST) -> Iterator[Masking]:
    """Whatever tensor they work on."""
    match node:
        case ast.Assign(targets=[ast.Subscript(value=tensor, slice=index)], value=value) if _is_zero(value):
            yield Masking(node, _whole(tensor), index)
        case ast.AugAssign(target=ast.Subscript(value=tensor, slice=index), op=ast.Mult(), value=v) if _is_zero(v):
            yield Masking(node, _whole(tensor), index)
        case ast.Call(func=ast.Attribute(value=ast.Subscript(value=tensor, slice=index))) if _is_zero(node):
            yield Masking(node, _whole(tensor), index)
        case ast.Call(func=ast.Attribute(value=tensor, attr=name), args=[*_, index, value]) if name in _FILLS:
            yield from [Masking(node, _whole(tensor), index)] * _is_zero(value)
        case ast.Call(func=ast.Attribute(attr="where"), args=[index, first, second]):
            for tensor, other in ((first, second), (second, first)):
                yield from [Masking(node, _whole(tensor), index)] * _is_zero(other)
        case (
            ast.AugAssign(target=tensor, op=ast.Mult(), value=factor)
            | ast.Call(func=ast.Attribute(value=tensor, attr="mul" | "mul_"), args=[factor])
            | ast.Call(func=ast.Attribute(attr="mul"), args=[tensor, factor])
            | ast.BinOp(left=tensor, op=ast.Mult(), right=factor)
        ):
            yield Masking(node, _whole(tensor), factor, is_product=True)
            yield from [Masking(node, _whole(factor), tensor, is_product=True)] * isinstance(node, ast.BinOp)


def _copies_into_zeros(file: File, nodes: list[ast.AST], gradients: set[ast.AST]) -> Iterator[Masking]:
    """`kept = torch.zeros_like(grad)`, and then `kept[rows] = grad[rows]`."""
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Subscript(value=kept, slice=index)], value=ast.Subscript(value=tensor)):
                found = Masking(node, _whole(tensor), index)
                is_of_zeros = any(map(_is_zero, variables_of(file).values(kept)))
                if is_of_zeros and found.gradient in gradients and _is_fixed_part(file, found, gradients):
                    yield found


def _is_written_back(file: File, found: Masking, gradients: Container[ast.AST]) -> bool:
    if isinstance(found.node, ast.stmt) or (isinstance(found.node, ast.Call) and called_name(found.node)[-1:] == "_"):
        return True
    match file.parent[found.node]:
        case ast.Assign(targets=[ast.Attribute() as target]) | ast.Call(func=ast.Attribute(target, "copy_")):
            return _whole(target) in gradients
    return False


def _is_fixed_part(file: File, found: Masking, gradients: Container[ast.AST]) -> bool:
    """Not the whole, not a padding row, and not what is drawn by chance or depends on the gradient, as NaNs do."""
    indexes = found.selector.elts if isinstance(found.selector, ast.Tuple) else [found.selector]
    if all(isinstance(index, ast.Constant) or ast.unparse(index) == ":" for index in indexes):
        return False
    sources = _sources(file, found.selector)
    if any(name_of(node) in ("padding_idx", "pad_token_id") for node in sources):
        return False
    return not any(node in gradients or name_of(node) in _CHANGES_EACH_STEP for node in sources)


def _sources(file: File, value: ast.expr, hops: int = _MOST_HOPS) -> list[ast.AST]:
    """The nodes of an expression, and of what is assigned to its variables, as far as their values count."""
    found: list[ast.AST] = [value]
    for node in found:
        if isinstance(node, ast.Call) and (called_name(node) in _TAKES_A_FORM or called_name(node).endswith("_like")):
            found.append(node.func)
        elif name_of(node) not in ("shape", "device", "dtype", "size"):
            found += ast.iter_child_nodes(node)
    values = [each for node in found if name_of(node) for each in variables_of(file).values(node)] if hops else []
    return found + [node for each in values for node in _sources(file, each, hops - 1)]


def _whole(node: ast.expr) -> ast.expr:
    """Without `.data`, `.clone()` and the like."""
    match node:
        case ast.Attribute(value=inner, attr="data"):
            return _whole(inner)
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _SAME_VALUES:
            return _whole(inner)
    return node


def _is_grad(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "grad"


def _is_zero(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        is_filled = called_name(node) == "fill_" and all(map(_is_zero, node.args))
        return is_filled or called_name(node) in ("zero_", "zeros", "zeros_like")
    return isinstance(node, ast.Constant) and node.value == 0


def gradient_reads(file: File, masking: Masking) -> list[ast.expr]:
    """Each `p.grad` whose value surely goes on to the masking."""
    if _is_grad(masking.gradient):
        return [masking.gradient]
    reads = filter(_is_grad, map(_whole, variables_of(file).values(masking.gradient)))
    return [read for read in reads if not _is_chosen_between(file, read, masking)]


def _is_chosen_between(file: File, read: ast.expr, masking: Masking) -> bool:
    """Whether a test between the two, other than for a missing gradient, may keep some tensors from the masking."""
    branches = (node for node in file.nodes if isinstance(node, ast.If))
    between = (branch for branch in branches if read.lineno < branch.lineno <= masking.node.lineno)
    return any(not isinstance(branch.test, ast.Compare) or "None" not in ast.unparse(branch.test) for branch in between)
