"""A run's verdict, as the page shows it."""

from typing import Any

import numpy as np

from softsensor.evaluation.verdict.answers import ACCURACY, INTERVAL, verdict
from softsensor.evaluation.verdict.held_out import HeldOut
from softsensor.report.html.blocks import Finding, Tone
from softsensor.report.runs.reading import Run

_TONES: dict[str, Tone] = {"yes": "good", "perhaps": "doubtful", "no": "bad"}


def verdict_of(run: Run) -> dict[str, Any]:
    """That of metrics.json. A run of 0.2.0 has none there, and is judged from its files."""
    if "answer" in run.metrics.get("verdict", {}):
        return run.metrics["verdict"]
    lines = run.table.assign(last_lab=run.details.values["last_lab"]).iloc[run.scored]
    # Such a run keeps the constant's RMSE, and not its value.
    measured, error = lines["measured"].to_numpy(), run.metrics["baselines"]["mean"]["rmse"]
    constant = measured.mean() + np.sqrt(max(error**2 - measured.var(), 0))
    held = HeldOut.of(lines.assign(mean=constant, median=constant))
    return verdict(run.metrics, held, run.trial)


def findings(found: dict[str, Any]) -> list[Finding]:
    rule = found.get("paper_rule", {}).get("summary", "")
    return [
        Finding(question, part["summary"], part["evidence"], _TONES[part["answer"]], *more)
        for question, part, more in (
            (ACCURACY, found, (rule, found["warnings"])),
            (INTERVAL, found["interval"], ()),
        )
    ]


def comparison(metrics: dict[str, Any]) -> list[Finding]:
    """With the sensor before it, for a run of `retrain`."""
    if "comparison" not in metrics:
        return []
    gains = metrics["decision"] == "replace"
    answer = "Yes: it errs less" if gains else "No: keep the old one"
    question, evidence = "Should it replace the old sensor?", metrics["comparison"]["summary"]
    return [Finding(question, answer, evidence, "good" if gains else "plain")]
