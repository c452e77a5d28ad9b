"""The page of a run with several targets: their scores side by side, then each one's own page."""

from collections.abc import Sequence
from dataclasses import replace

from softsensor.evaluation import wording
from softsensor.evaluation.wording import number, percent
from softsensor.report.html.blocks import Block, Cell, Page, Table
from softsensor.report.runs.reading import Run


def joined_page(runs: Sequence[Run], pages: Sequence[Page]) -> Page:
    """From each target's run, and the page that it would have alone."""
    named = [(run.target.name, page) for run, page in zip(runs, pages, strict=True)]
    facts = [fact for fact in pages[0].facts if all(fact in page.facts for page in pages)]
    facts += [f"{name}, {fact}" for name, page in named for fact in page.facts if fact not in facts]
    findings = [
        replace(finding, question=f"{name} · {finding.question}")
        for name, page in named
        for finding in page.findings
    ]
    sections: dict[str, Sequence[Block]] = {"All the qualities": [_overview(runs)]}
    for name, page in named:
        sections |= {f"{name} · {heading}": blocks for heading, blocks in page.sections.items()}
    title = f"Soft sensor for {', '.join(wording.quality(run.target) for run in runs)}"
    return Page(title, facts, findings, [], sections, pages[0].settings)


def _overview(runs: Sequence[Run]) -> Table:
    rows: list[list[str | Cell]] = []
    for run in runs:
        metrics, unit = run.metrics, run.target.unit
        rows.append(
            [
                Cell(run.target.name),
                Cell(", ".join(run.details.values.get("informed_by", ()))),
                f"{len(run.scored):,}",
                number(metrics["rmse"], unit),
                number(metrics["baselines"]["last_lab"]["rmse"], unit),
                "" if metrics["coverage95"] is None else percent(metrics["coverage95"]),
            ]
        )
    head = ["Quality", "Informed by", "Results", "RMSE", "RMSE of the last result", "95% covers"]
    return Table("", "Each quality is scored on its own held-out results.", head, rows, words=2)
