"""The page of one run: the verdict first, then the evidence."""

import re
from pathlib import Path
from typing import Any

from softsensor.evaluation import run_folder, wording
from softsensor.report.html.blocks import Notes, Page
from softsensor.report.runs import batch, continuous, trajectory
from softsensor.report.runs.knowledge import knowledge_section
from softsensor.report.runs.model_details import model_details
from softsensor.report.runs.reading import Run, read_runs
from softsensor.report.runs.targets import joined_page
from softsensor.report.runs.verdict import comparison, findings, verdict_of

_OLD_VERDICT = re.compile("(Accepted|Rejected).* by the rule|No verdict")  # in the notes of 0.2.0


def write_run_page(
    folder: Path, metrics: dict[str, Any] | None = None, latent: str = "pca"
) -> None:
    """`metrics` stands in for metrics.json, which `train` writes after the page."""
    runs = read_runs(folder, metrics)
    pages = [_page(run, latent) for run in runs]
    (pages[0] if len(runs) == 1 else joined_page(runs, pages)).write(folder / run_folder.PAGE)


def _page(run: Run, latent: str) -> Page:
    kind = batch if run.is_batch else trajectory if "batch" in run.table else continuous
    inside = model_details(run, latent)
    facts, sections = kind.describe(run)
    lines = [note for note in run.details.notes if not _OLD_VERDICT.match(note)]
    notes = Notes("Notes", "", lines or ["Nothing needed mending."], "half")
    names = [f"{group} {run.settings[group]['name']}" for group in ("dataset", "model")]
    return Page(
        f"Soft sensor for {wording.quality(run.target)}",
        [*names, *facts],
        [*comparison(run.metrics), *findings(verdict_of(run))],
        [],
        {
            **sections,
            **knowledge_section(run),
            "What was done to the data": [notes, *kind.handling(run)],
            **inside,
        },
        run.config,
    )
