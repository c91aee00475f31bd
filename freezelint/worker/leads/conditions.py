"""Works out which values of which variables would turn a condition the other way."""

import ast
import itertools
from dataclasses import dataclass
from typing import Any, Literal

from freezelint.worker.syntax import identifier_of

_MOST_WAYS = 4


@dataclass(frozen=True)
class Constraint:
    """What one variable should be."""

    identifier: str
    relation: Literal["true", "false", "is", "is-not", "contains", "lacks"]
    values: tuple[Any, ...] = ()


def literal_values(node: ast.AST) -> tuple[Any, ...]:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return ()
    values = sorted(value, key=str) if isinstance(value, set) else value if isinstance(value, list | tuple) else [value]
    return tuple(entry for entry in values if isinstance(entry, str | int | float | None))


def ways_to_make(test: ast.expr, outcome: bool) -> list[list[Constraint]]:
    """Each way lists constraints that together give the outcome. A part that is not understood is left as it is."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            return ways_to_make(inner, not outcome)
        case ast.BoolOp(op=operator, values=parts):
            ways = [ways_to_make(part, outcome) for part in parts]
            if isinstance(operator, ast.And) != outcome:
                return [way for part in ways for way in part][:_MOST_WAYS]
            combined = itertools.product(*(part or [[]] for part in ways))
            return [
                [constraint for way in choice for constraint in way]
                for choice in itertools.islice(combined, _MOST_WAYS)
            ]
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            constraint = _compared(left, operator, right, outcome)
            return [[constraint]] if constraint else []
        case ast.Call(func=ast.Attribute(attr="startswith" | "endswith", value=subject), args=[part]):
            name = identifier_of(subject)
            return [[Constraint(name, "contains" if outcome else "lacks", literal_values(part))]] if name else []
    name = identifier_of(test)
    return [[Constraint(name, "true" if outcome else "false")]] if name else []


def _compared(left: ast.expr, operator: ast.cmpop, right: ast.expr, outcome: bool) -> Constraint | None:
    is_mirrored = bool(literal_values(left))
    name, values = identifier_of(right if is_mirrored else left), literal_values(left if is_mirrored else right)
    if name is None or not values:
        return None
    holds = outcome != isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
    if isinstance(operator, ast.In | ast.NotIn) and is_mirrored:
        return Constraint(name, "contains" if holds else "lacks", values)
    if not isinstance(operator, ast.Gt | ast.GtE | ast.Lt | ast.LtE):
        return Constraint(name, "is" if holds else "is-not", values)
    if not isinstance(values[0], int | float):
        return None
    wants_more = (isinstance(operator, ast.Gt | ast.GtE) != is_mirrored) == outcome
    may_equal = isinstance(operator, ast.GtE | ast.LtE) == outcome
    return Constraint(name, "is", (values[0] + (0 if may_equal else 1 if wants_more else -1),))
