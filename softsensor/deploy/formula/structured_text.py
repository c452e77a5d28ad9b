"""A formula as an IEC 61131-3 function block."""

import re

import jinja2

from softsensor.deploy.formula.expressions import real, written
from softsensor.sensor.formula.description import Description

_FUNCTIONS = {"log": "LN", "log10": "LOG", "power": "EXPT"}
_LETTERS = 20  # of a tag in a variable's name; some controllers allow only 32 in all
# All but printable ASCII, and whatever could open or close a comment, a pragma or a string.
_ESCAPED = re.compile(r"""[^ -~]|[*$"'{}]|(?<=/)/""")


def as_structured_text(formula: Description) -> bytes:
    tags = [each.tag for each in formula.readings] + [each.tag for each in formula.derived]
    numbers = {tag: number for number, tag in enumerate(tags, 1)}
    values = {tag: f"Value{number}" for tag, number in numbers.items()}
    signals = {tag: f"Signal{number}" for tag, number in numbers.items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("softsensor.deploy.formula", ""),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: real(value) if isinstance(value, float) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = _quoted
    block = environment.get_template("function_block.st.jinja").render(
        formula=formula,
        name=_identifier("SoftSensor", formula.target.name),
        n=numbers,
        pin={tag: _identifier(f"In{number}", tag) for tag, number in numbers.items()},
        derived=[(each, *written(each, values, _FUNCTIONS)) for each in formula.derived],
        inputs=[(each, written(each.value, signals, _FUNCTIONS)[0]) for each in formula.inputs],
    )
    return block.encode("ascii")


def _identifier(prefix: str, name: str) -> str:
    """The prefix keeps it apart from keywords and from other names."""
    words = "_".join(re.findall("[A-Za-z0-9]+", name))[:_LETTERS]
    return f"{prefix}_{words}".rstrip("_")


def _quoted(text: str) -> str:
    """As a WSTRING literal, which is safe inside a comment."""

    def code(match: re.Match[str]) -> str:
        return "$" + match[0].encode("utf-16-be", "surrogatepass").hex("$", 2).upper()

    return f'"{_ESCAPED.sub(code, text)}"'
