"""The parts of a page, and the one self-contained file that they become.

Every string here is plain text: the template escapes it. Text inside a chart must have gone
through `charts.text`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Literal

import jinja2

from softsensor import storage

Tone = Literal["good", "doubtful", "bad", "plain"]
Width = Literal["full", "half", "third"]


@dataclass(frozen=True)
class Finding:
    """A question, its answer in a few words, and the evidence."""

    question: str
    answer: str
    evidence: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Chart:
    kind: ClassVar[str] = "chart"
    title: str
    caption: str
    figure: dict[str, Any]  # for plotly.js
    width: Width = "full"


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""  # in smaller type
    best: bool = False
    bar: float | None = None  # from 0 to 1


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    caption: str
    head: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    width: Width = "full"
    words: int = 1  # columns on the left that hold words; the rest hold numbers


@dataclass(frozen=True)
class Notes:
    kind: ClassVar[str] = "notes"
    title: str
    caption: str
    lines: Sequence[str]
    width: Width = "full"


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
            loader=jinja2.PackageLoader("softsensor.report", "assets"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
        page = environment.get_template("page.html").render(page=self, plotly=plotly)
        storage.write_atomically(path, page)
