"""The page of a sweep."""

from pathlib import Path

import pandas as pd

from softsensor import storage
from softsensor.evaluation import run_folder


def write_sweep_page(out: Path) -> None:
    table = pd.read_csv(out / run_folder.RESULTS).to_html(index=False)
    page = f'<!doctype html><meta charset="utf-8"><title>Sweep</title>{table}'
    storage.write_atomically(out / run_folder.PAGE, page)
