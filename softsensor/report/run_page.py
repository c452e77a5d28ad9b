"""The page of one run."""

import json
from html import escape
from pathlib import Path
from typing import Any

from softsensor import storage
from softsensor.evaluation import run_folder


def write_run_page(folder: Path, metrics: dict[str, Any] | None = None) -> None:
    """`metrics` stands in for metrics.json, which `train` writes after the page."""
    text = escape(json.dumps(metrics or run_folder.read_metrics(folder), indent=2))
    page = f'<!doctype html><meta charset="utf-8"><title>Soft sensor</title><pre>{text}</pre>'
    storage.write_atomically(folder / run_folder.PAGE, page)
