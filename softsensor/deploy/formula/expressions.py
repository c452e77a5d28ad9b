"""A calculation's tree as text. Structured Text and spreadsheets differ only in function names."""

import ast
from collections.abc import Mapping
from functools import reduce

from softsensor.sensor.formula.description import Calculation

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_LARGEST_EXPONENT = 700.0  # e to any more is no finite number
_DOMAINS = {"log": "> 0.0", "log10": "> 0.0", "sqrt": ">= 0.0", "exp": f"< {_LARGEST_EXPONENT}"}


def real(value: float) -> str:
    """With the decimal point that Structured Text needs, and every digit."""
    digits, _, exponent = repr(float(value)).partition("e")
    return digits + ".0" * ("." not in digits) + (exponent and f"E{int(exponent)}")


def written(
    calculation: Calculation, names: Mapping[str, str], functions: Mapping[str, str]
) -> tuple[str, list[str]]:
    """The expression, and the conditions under which it is defined, the innermost first.

    `names` has each source's variable or cell. `functions` has those names that are not the
    upper case of ours, and that of `power`.
    """
    conditions: list[str] = []

    def text(node: ast.expr) -> str:
        match node:
            case ast.Name(id=place):
                return names[calculation.sources[int(place)]]
            case ast.Constant(value=float() | int() as value):
                return real(value)
            case ast.UnaryOp(op=sign, operand=operand):
                return f"(-{text(operand)})" if isinstance(sign, ast.USub) else text(operand)
            case ast.BinOp(op=ast.Pow()):
                base, exponent = text(node.left), text(node.right)
                whole = isinstance(node.right, ast.Constant) and float(exponent).is_integer()
                if not whole or float(exponent) < 0:
                    conditions.append(
                        f"{base} > 0.0 OR ({base} = 0.0 AND {exponent} >= 0.0) OR "
                        f"({base} < 0.0 AND {exponent} = DINT_TO_LREAL(LREAL_TO_DINT({exponent})))"
                    )
                return f"{functions['power']}({base}, {exponent})"
            case ast.BinOp():
                left, right = text(node.left), text(node.right)
                if isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant):
                    conditions.append(f"{right} <> 0.0")
                return f"({left} {_OPERATORS[type(node.op)]} {right})"
            case ast.Call(func=ast.Name(id=name)):
                (first, *more), function = map(text, node.args), functions.get(name, name.upper())
                if name in _DOMAINS:
                    conditions.append(f"{first} {_DOMAINS[name]}")
                pairs = reduce(lambda left, right: f"{function}({left}, {right})", more, first)
                return pairs if name in ("min", "max") else f"{function}({first})"
        raise TypeError(f"No derived tag has a {type(node).__name__}.")

    return text(calculation.tree), conditions
