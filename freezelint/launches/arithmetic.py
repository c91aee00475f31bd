"""The shell's arithmetic, on known whole numbers."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from freezelint.launches.state import Reading, State
from freezelint.launches.text import computed, plain, unknown

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
    ast.Mod: lambda left, right: left - right * int(left / right),
    ast.Pow: lambda left, right: left ** min(right, 64),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_STEP = re.compile(r"(\+\+|--)?\s*([A-Za-z_]\w*)\s*(\+\+|--)?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*([-+*/%]?)=(?!=)(.*)", re.DOTALL)


def calculated(expression: str, state: State, reading: Reading) -> int | None:
    """None if it cannot be known. It carries out assignments, such as `i++`."""
    expression = expression.strip()
    if (step := _STEP.fullmatch(expression)) and (step[1] or step[3]):
        before = calculated(step[2], state, reading)
        after = calculated(f"{step[2]} {(step[1] or step[3])[0]}= 1", state, reading)
        return after if step[1] else before
    if assignment := _ASSIGNMENT.fullmatch(expression):
        name, sign, right = assignment.groups()
        value = calculated(f"{name} {sign} ({right})" if sign else right, state, reading)
        state.assign(name, unknown(f"${name}") if value is None else computed(str(value)))
        return value
    # Python's `~` binds as tightly as the shell's `!`.
    in_python = re.sub(r"!(?!=)", "~", expression).replace("&&", " and ").replace("||", " or ")
    in_python = re.sub(r"\b[A-Za-z_]\w*", lambda name: _number_in(name[0], state, reading), in_python)
    try:
        value = _value(ast.parse(" ".join(in_python.split()) or "0", mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None
    return value if abs(value) < 2**63 else None


def _number_in(name: str, state: State, reading: Reading) -> str:
    if name in ("and", "or"):
        return name
    value = plain(state.items(name, reading).get("0", ())).strip() or "0"
    return f"({value})" if re.fullmatch(r"-?\d+", value) else "?"


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            result = int(_OPERATORS[type(sign)](_value(left), _value(right)))
            if abs(result) < 2**63:
                return result
        case ast.UnaryOp(prefix, operand):
            return int(_OPERATORS[type(prefix)](_value(operand)))
        case ast.BoolOp(kind, values):
            return int((all if isinstance(kind, ast.And) else any)(map(_value, values)))
    raise ValueError
