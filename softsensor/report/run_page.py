"""The page of one run: the verdict first, then the evidence."""

from pathlib import Path
from typing import Any

from softsensor.evaluation import run_folder
from softsensor.report import batch, continuous, findings, wording
from softsensor.report.internals import internals
from softsensor.report.page import Notes, Page
from softsensor.report.run import read_run


def write_run_page(
    folder: Path, metrics: dict[str, Any] | None = None, latent: str = "pca"
) -> None:
    """`metrics` stands in for metrics.json, which `train` writes after the page."""
    run = read_run(folder, metrics)
    kind = batch if run.is_batch else continuous
    inside = internals(run, latent)
    facts, sections = kind.describe(run)
    notes = Notes("Notes", "", run.details.notes or ["Nothing needed mending."], "half")
    names = [f"{group} {run.settings[group]['name']}" for group in ("dataset", "model")]
    Page(
        f"Soft sensor for {wording.quality(run.target)}",
        [*names, *facts],
        [findings.accuracy(run), findings.interval(run)],
        findings.cautions(run),
        {
            **sections,
            "What was done to the data": [notes, *kind.handling(run)],
            **inside,
        },
        run.config,
    ).write(folder / run_folder.PAGE)
