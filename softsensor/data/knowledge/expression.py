"""Arithmetic on tags, such as `log([FI101]/[FI102])`. Python's parser reads it, and none is run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from softsensor.errors import SoftSensorError

# Far beyond any plant's formula, and small enough that parsing and evaluation take no time.
MOST_CHARACTERS, MOST_DEPTH, MOST_POWER = 2000, 50, 100
FUNCTIONS = ("log", "log10", "exp", "sqrt", "abs", "min", "max")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_QUOTED = re.compile(r"""\[(["'])(.*?)\1\]""")
_GRAMMAR = (
    "A formula has tags in square brackets, numbers, + - * / ^, round brackets, "
    f"and the functions {', '.join(FUNCTIONS)}."
)


@lru_cache(maxsize=1024)
def parse(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    """The checked tree, and the tags that it names.

    The tree has `BinOp`, `UnaryOp`, `Call` of one of `FUNCTIONS`, `Constant` of a float, and
    `Name`, whose id is the tag's place among those tags.
    """
    if len(text) > MOST_CHARACTERS:
        raise SoftSensorError(f"It is longer than {MOST_CHARACTERS:,} characters. Split it up.")
    code, tags = _without_tags(text)
    try:
        tree = _checked(ast.parse(code.strip(), mode="eval").body, 0)
    except (SyntaxError, MemoryError, RecursionError, OverflowError):
        raise SoftSensorError(f"It cannot be read. {_GRAMMAR}") from None
    if not tags:
        raise SoftSensorError("It names no tag. Put each tag in square brackets: [FI101].")
    return tree, tags


def evaluate(node: ast.expr, columns: Sequence[Any], library: Any = np) -> Any:
    """The value for these columns of `library`, NumPy or torch. It is NaN wherever any part is not
    finite, so that 1/(1/0) is missing too."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=place):
                result = columns[int(place)]
            case ast.Constant(value=number):
                return library.full_like(columns[0], number)
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                first, second = value(left), value(right)
                result = _OPERATORS[type(op)](first, second)
                if isinstance(op, ast.Pow):  # which makes 1 of NaN^0 and of 1^NaN
                    result = result + (first - first) + (second - second)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=args):
                result = reduce(getattr(library, name + "imum"), parts := [*map(value, args)])
                result = sum((part - part for part in parts), result)  # ONNX may skip a NaN
            case ast.Call(func=ast.Name(id=name), args=[argument]):
                result = getattr(library, name)(value(argument))
        return library.where(library.isinf(result), math.nan, result)

    with np.errstate(all="ignore"):
        return value(node)


def _without_tags(text: str) -> tuple[str, tuple[str, ...]]:
    """Python's syntax, with `_0`, `_1`, ... for the tags. A tag may hold brackets in pairs, and
    any others if it is quoted: `["a]"]`."""
    code: list[str] = []
    tags: dict[str, int] = {}
    while True:
        before, bracket, rest = text.partition("[")
        if stray := re.search(r"[^0-9A-Za-z\s.,()+\-*/^−]", before):
            raise SoftSensorError(f"It holds {stray[0]!r} outside a tag. {_GRAMMAR}")
        code.append(" ".join(before.split()).replace("^", "**").replace("−", "-"))
        if not bracket:
            return " ".join(code), tuple(tags)
        if quoted := _QUOTED.match(bracket + rest):
            tag, text = quoted[2], rest[quoted.end() - 1 :]
        else:
            depths = np.cumsum([(char == "[") - (char == "]") for char in rest])
            if not (depths < 0).any():
                raise SoftSensorError("A square bracket is not closed.")
            end = int(np.argmax(depths < 0))
            tag, text = rest[:end], rest[end + 1 :]
        code.append(f"_{tags.setdefault(tag, len(tags))}")


def _checked(node: ast.expr, depth: int) -> ast.expr:
    """A copy of the tree from the allowed nodes alone."""
    if depth > MOST_DEPTH:
        raise SoftSensorError(f"It is nested more than {MOST_DEPTH} deep. Split it up.")
    checked: ast.expr
    match node:
        case ast.Name(id=name) if name[0] == "_":
            return ast.Name(name[1:])
        case ast.Name(id=name):
            raise SoftSensorError(f"If {name} is a tag, put it in square brackets: [{name}].")
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            checked = ast.Constant(float(number))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            checked = ast.UnaryOp(op, _checked(operand, depth + 1))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            checked = ast.BinOp(_checked(left, depth + 1), op, _checked(right, depth + 1))
            if isinstance(op, ast.Pow) and abs(_constant(checked.right) or 0) > MOST_POWER:
                raise SoftSensorError(f"It has a power above {MOST_POWER}.")
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            name = "log" if name.lower() == "ln" else name.lower()
            if name not in FUNCTIONS:
                raise SoftSensorError(f"There is no function {name!r}. {_GRAMMAR}")
            several = name in ("min", "max")
            if not args or several != (len(args) > 1):
                raise SoftSensorError(f"{name} takes {'several values' if several else 'one'}.")
            checked = ast.Call(ast.Name(name), [_checked(each, depth + 1) for each in args], [])
        case _:
            raise SoftSensorError(f"It is not plain arithmetic. {_GRAMMAR}")
    constant = _constant(checked)
    if constant is None:
        return checked
    if not math.isfinite(constant):
        raise SoftSensorError("A part of it is infinite or undefined, whatever the readings.")
    return ast.Constant(constant)


def _constant(node: ast.expr) -> float | None:
    """The value of a tree that names no tag."""
    if any(isinstance(each, ast.Name) and each.id.isdecimal() for each in ast.walk(node)):
        return None
    return float(evaluate(node, [np.zeros(())]))
