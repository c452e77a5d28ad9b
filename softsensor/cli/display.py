"""What `train` shows in the terminal."""

import sys
import time
from typing import Any, Self

import pandas as pd
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from softsensor.errors import printable
from softsensor.evaluation.verdict.answers import verdict_lines
from softsensor.experiments.tracker import Tracker
from softsensor.report.terminal import console

LOG_SECONDS = 15  # between progress lines, where the output is no terminal


class Display(Tracker):
    """A progress bar over the jobs."""

    def __init__(self, folders: list[str]) -> None:
        super().__init__()
        self.shares = dict.fromkeys(folders, 0.0)
        self.shown_at = self.logged_at = time.monotonic()
        columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
        self.bar = Progress(*columns, transient=True, disable=not sys.stdout.isatty())
        self.task = self.bar.add_task("Fitting", total=len(folders))

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def progress(self, folders: list[str], name: str, share: float) -> None:
        if time.monotonic() - self.shown_at > 0.1:
            self.shares |= {folder: share for folder in folders if folder not in self.errors}
            self._show(f"Training the {name}")

    def finished(self, folder: str, error: str | None) -> None:
        if folder in self.errors:
            return
        self.errors[folder], self.shares[folder] = error, 1.0
        if error and folder != ".":
            print(printable(f"Failed: {folder}: {error}"), file=sys.stderr, flush=True)
        self._show("Fitting")

    def _show(self, activity: str) -> None:
        self.shown_at = time.monotonic()
        done, total = sum(self.shares.values()), len(self.shares)
        if total > 1:
            activity = f"{len(self.errors)} of {total} jobs done"
        self.bar.update(self.task, completed=done, description=activity)
        if self.bar.disable and self.shown_at - self.logged_at > LOG_SECONDS:
            self.logged_at = self.shown_at
            print(f"{activity}: {done / total:.0%}", flush=True)


def number(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.4g}"


def show_run(name: str, metrics: dict[str, Any]) -> None:
    if "targets" in metrics:
        for target, own in metrics["targets"].items():
            print(f"\n{printable(target)}")
            show_run(name, own)
        return
    table = Table("Held out", "RMSE", "MAE", "R²", "95% interval covers", "Its width")
    coverage = metrics["coverage95"]
    table.add_row(
        name,
        *(number(metrics[key]) for key in ("rmse", "mae", "r2")),
        "" if coverage is None else f"{coverage:.0%}",
        number(metrics["interval_width"]),
        style="bold",
    )
    for baseline, scores in metrics["baselines"].items():
        table.add_row(f"{baseline} (baseline)", number(scores["rmse"]))
    console().print(table)
    for line in verdict_lines(metrics):
        print(line)


def show_sweep(results: pd.DataFrame, keys: list[str]) -> None:
    """One line for each setting of `keys`, with geometric means over its fractions and seeds."""
    done = results[results["status"] == "ok"]
    if done.empty:
        return
    columns = ["rmse", *(name for name in done if name.startswith("baseline_"))]
    titles = [name.removeprefix("baseline_").removesuffix("_rmse") for name in columns[1:]]
    table = Table(*keys, "Jobs", "RMSE", *titles, caption="Geometric means; baselines on the right")
    for setting, jobs in done.groupby(keys, sort=False, dropna=False):
        means = (jobs[columns].astype(float) ** (1 / len(jobs))).prod(min_count=1)
        table.add_row(
            *(printable(str(value)) for value in setting), str(len(jobs)), *map(number, means)
        )
    console().print(table)
