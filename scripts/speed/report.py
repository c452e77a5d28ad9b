"""The run's page: its time beside Plotly's own way to a page, and its size at a million rows."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.measure import timed
from softsensor import storage
from softsensor.evaluation import run_folder
from softsensor.io.writing import write_csv
from softsensor.report.runs.accuracy import FLAGS

# What `train` has imported anyway is left out of both times.
_START = """
import sys, time, pathlib, pandas, polars, pyarrow.csv, yaml, softsensor.sensor.continuous
folder, started = pathlib.Path(sys.argv[1]), time.process_time()
"""
_END = """
(folder / "seconds").write_text(str(time.process_time() - started))
"""
OURS = "from softsensor.report.runs.page import write_run_page; write_run_page(folder)"
PLOTLY = """
import plotly.express
table = pandas.read_csv(folder / "predictions.csv")
columns = ["measured", "prediction", "lower", "upper"]
plotly.express.line(table, "time", columns).write_html(folder / "report.html")
"""


def enlarge(folder: Path, rows: int) -> pd.DataFrame:
    """Gives a dated run the hardest predictions to thin: noisy, all labelled, with every flag."""
    random = np.random.default_rng(0)
    prediction = np.sin(np.arange(rows) / 5000) + random.normal(0, 0.1, rows)
    status = np.repeat(random.choice(["ok", *FLAGS], rows // 100 + 1), 100)[:rows]
    prediction[status == "off"] = np.nan
    table = pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=rows, freq="min"),
            "measured": prediction + random.normal(0, 0.1, rows),
            "prediction": prediction,
            "std": 0.1,
            "lower": prediction - 0.2,
            "upper": prediction + 0.2,
            "status": status,
            "blame": np.where(status == "ok", "", "Unit 3/TI-1001.PV; Unit 3/FC-2002.PV"),
        }
    )
    write_csv(table, folder / run_folder.PREDICTIONS)
    details = storage.load(folder / run_folder.DETAILS)
    values = details.values | {"last_lab": table["measured"].shift().ffill().bfill().to_numpy()}
    storage.save(replace(details, values=values), folder / run_folder.DETAILS)
    return table


def draw(code: str, folder: Path) -> tuple[float, float]:
    """The seconds, and the page's size in MB."""
    timed("-c", _START + code + _END, str(folder))
    return float((folder / "seconds").read_text()), (folder / run_folder.PAGE).stat().st_size / 1e6


def measure() -> list[tuple[str, str, str]]:
    rows = []
    with tempfile.TemporaryDirectory() as out:
        timed("-m", "softsensor", "train", "model=ridge", f"out={out}")
        for name in ("the demo", "a million rows"):
            if name != "the demo":
                enlarge(Path(out), 1_000_000)
            (theirs, their_size), (ours, size) = (draw(way, Path(out)) for way in (PLOTLY, OURS))
            ratio = f"{theirs / ours:.1f}x ({ours:.2f} s against {theirs:.2f} s)"
            rows.append((f"The page of {name}, against one Plotly Express chart", ratio, "1x"))
    return [*rows, ("Its size", f"{size:.1f} MB (Plotly Express: {their_size:.0f} MB)", "10 MB")]
