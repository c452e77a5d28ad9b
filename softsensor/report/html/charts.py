"""Figures as the plain JSON that plotly.js takes. Plotly's Python layer is too slow to import."""

import base64
import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softsensor.errors import printable

Json = dict[str, Any]

BLUE, BAND, INK, GREY, ORANGE = "#1f66ad", "rgba(31,102,173,0.17)", "#1f2933", "#98a2ad", "#d55e00"
AMBER, RED = "#d9a520", "#b3261e"
PALETTE = (BLUE, ORANGE, "#009e73", "#a0499a", "#c99700", "#56b4e9", "#7a5230", "#e0679f")
GUIDE = {"color": GREY, "width": 1, "dash": "dash"}
ZOOM = "Drag to zoom (on a touch screen, tap the magnifier first), and double-click to go back."
_AXIS_LETTERS, _NARROW_LETTERS, _HOVER_LETTERS = 32, 14, 80


def text(words: object, most: int = _HOVER_LETTERS) -> str:
    """A user's text, in which Plotly will find neither its markup nor a %{placeholder}."""
    plain = " ".join(printable(str(words)).split())
    if len(plain) > most:  # plants tell their tags apart at either end
        plain = f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"
    return html.escape(plain, quote=False).replace("%", "&#37;")


def texts(names: Iterable[object]) -> list[str]:
    return [text(name) for name in names]


def array(values: ArrayLike) -> Json:
    """Plotly's binary form of a vector or matrix, which is exact and holds NaN."""
    numbers = np.ascontiguousarray(values, "<f8")
    encoded = base64.b64encode(numbers.tobytes()).decode()
    return {"dtype": "f8", "bdata": encoded, "shape": ",".join(map(str, numbers.shape))}


def scatter(name: str, x: ArrayLike | Json, y: ArrayLike, mode: str, **style: Any) -> Json:
    """A trace, which the legend shows if it has a name. A list `x` goes as it is."""
    x = x if isinstance(x, list | dict) else array(x)
    named = {"name": text(name), "showlegend": bool(name)}
    return {"type": "scatter", "x": x, "y": array(y), "mode": mode} | named | style


def hover(*lines: str) -> Json:
    """The keys for a hover label with these lines; for none, without lines."""
    return (
        {"hovertemplate": "<br>".join(lines) + "<extra></extra>"}
        if lines
        else {"hoverinfo": "skip"}
    )


def digits(values: np.ndarray) -> str:
    """A hover format with enough digits to tell these values apart."""
    finite = values[np.isfinite(values)]
    span = np.ptp(finite) if finite.size else 0
    more = math.log10(np.abs(finite).max() / span) if span else 0
    return f".{4 + max(0, int(more))}~g"


def axis(title: str = "", **keys: Any) -> Json:
    return {"title": {"text": text(title)}} | keys


def named_rows(names: Sequence[str], **keys: Any) -> Json:
    """A vertical axis whose positions 0, 1, ... bear these names, from the top."""
    labels = [text(name, _AXIS_LETTERS) for name in names]
    ticks: Json = {"tickvals": list(range(len(names))), "ticktext": labels}
    ticks["shorttext"] = [text(name, _NARROW_LETTERS) for name in names]  # for page.js
    return ticks | {"range": [len(names) - 0.5, -0.5], "fixedrange": True} | keys


def level(y: float, axis: str = "y") -> Json:
    """A dashed line across the chart."""
    ends = {"xref": "paper", "x0": 0, "x1": 1, "yref": axis, "y0": y, "y1": y}
    return {"type": "line", "line": GUIDE, "layer": "below"} | ends


def figure(traces: Sequence[Json], height: int = 330, **layout: Any) -> Json:
    return {"data": list(traces), "layout": {"height": height} | layout}
