"""The parts of a page, and the one self-contained file that they become.

Every string here is plain text: the template escapes it. Text inside a chart must have gone
through `charts.text`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Literal

import jinja2

from softsensor import storage
from softsensor.errors import CONTROL
from softsensor.report.html.glossary import explained

Tone = Literal["good", "doubtful", "bad", "plain"]
Width = Literal["full", "half", "third"]


@dataclass(frozen=True)
class Finding:
    """A question, its answer in a few words, and the evidence."""

    question: str
    answer: str
    evidence: str
    tone: Tone = "plain"
    rule: str = ""  # one line under the answer
    cautions: Sequence[str] = ()

    @property
    def texts(self) -> list[str]:
        return [self.answer, self.rule, self.evidence, *self.cautions]


@dataclass(frozen=True)
class Chart:
    kind: ClassVar[str] = "chart"
    title: str
    caption: str
    figure: dict[str, Any]  # for plotly.js
    width: Width = "full"

    @property
    def texts(self) -> list[str]:
        axes = [part for name, part in self.figure["layout"].items() if "axis" in name]
        return [self.title, self.caption, *(a["title"]["text"] for a in axes if "title" in a)]


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""  # in smaller type
    best: bool = False
    bar: float | None = None  # from 0 to 1
    lines: Sequence[str] = ()  # under the text


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    width: Width = "full"
    words: int = 1  # columns on the left that hold words
    last_words: int = 0  # and on the right; the rest hold numbers

    def holds_numbers(self, column: int) -> bool:
        return self.words <= column < len(self.rows[0]) - self.last_words

    @property
    def texts(self) -> list[str]:
        """Those that may hold a term. A `Cell` may hold a user's names, which are none."""
        firsts = [row[0] for row in self.rows if isinstance(row[0], str)]
        return [self.title, self.caption, *self.head, *firsts]


@dataclass(frozen=True)
class Notes:
    kind: ClassVar[str] = "notes"
    title: str
    caption: str
    lines: Sequence[str]
    width: Width = "full"

    @property
    def texts(self) -> list[str]:
        return [self.title, self.caption, *self.lines]


Block = Chart | Table | Notes


@dataclass(frozen=True)
class Page:
    title: str
    facts: Sequence[str]  # under the title
    findings: Sequence[Finding]
    cautions: Sequence[str]
    sections: dict[str, Sequence[Block]]  # by heading; empty ones are left out
    settings: str = ""

    def write(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("softsensor.report.html", "assets"),
            autoescape=True,
            finalize=_without_controls,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
        template = environment.get_template("page.html")
        page = template.render(page=self, plotly=plotly, explained=explained, set=set)
        storage.write_atomically(path, page)


def _without_controls(value: Any) -> Any:
    """Markup is our own. The indentation of the settings stays."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return re.sub(CONTROL, " ", value) if is_text else value
