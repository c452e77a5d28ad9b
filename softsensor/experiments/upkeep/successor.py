"""Trains a successor on the old and the new data, and compares the two on the latest results."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor import storage
from softsensor.config import Settings
from softsensor.data.record import Record
from softsensor.data.targets import MultiTarget, in_order, notes_by_target
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder
from softsensor.evaluation.labels import kept_labels
from softsensor.evaluation.metrics import rmse
from softsensor.evaluation.wording import count, number, percent
from softsensor.experiments.out_folder import finished_jobs
from softsensor.experiments.plan import JobPlan, load_jobs
from softsensor.experiments.sweep import run_jobs
from softsensor.experiments.tracker import Tracker
from softsensor.experiments.upkeep.diagnosis import Cause, Diagnosis, Usual
from softsensor.experiments.upkeep.health import cause_text
from softsensor.experiments.upkeep.replay import Change, Replay
from softsensor.experiments.upkeep.signs import correlation_length
from softsensor.io.writing import unguarded
from softsensor.report.runs.page import write_run_page
from softsensor.sensor.quantiles import student_t

_HELD_OUT = 1 / 3  # of the new results: enough to compare on, and the rest shows what has changed
LEAST_NEW = 4  # cases with a result
_LEAST_COMPARED = 8  # results; with fewer, no gain counts
_LEAST_GAIN = 0.05  # of the RMSE: a smaller one is not worth a hand-over
_CHANCE = 0.025  # that a successor which is no better seems so
_STILL_TRUE = ("operating_region", "tag_failure")  # after these, old data is as good as it was


@dataclass(frozen=True, eq=False)
class Split:
    """One target's old and new data."""

    replay: Replay
    held: int  # the first held-out case
    data: Any
    cause: Cause | None  # of the old sensor's trouble, if it has any

    @classmethod
    def of(cls, replay: Replay, usual: Usual, share: float | None) -> "Split":
        """After a late change, half of the results since then are left to learn from.

        What the successor learns from is decided without the held-out results.
        """
        cases = replay.results["case"].unique()
        if len(cases) < LEAST_NEW:
            raise SoftSensorError(
                f"Too few new lab results of {replay.core.target.name!r}: {len(cases)} samples or "
                f"batches came after the sensor's training and have readings, and {LEAST_NEW} are "
                "needed. Try again with a longer period."
            )
        trouble, many = Diagnosis(replay, usual).cause, round((share or _HELD_OUT) * len(cases))
        if trouble and share is None:
            many = min(many, max(int(np.sum(cases >= trouble.case)) // 2, _LEAST_COMPARED))
        held = int(cases[-max(many, 2)])
        cause = Diagnosis(replay, usual, until=held).cause
        notes = [
            *replay.notes,
            f"Retrained on the old and the new data. From {replay.name(held)} on, the results are "
            "held out from both sensors.",
        ]
        change = None
        if cause:
            change, done = _change(cause, replay)
            notes.append(f"Since {replay.name(cause.case)}: {cause_text(cause, replay)} {done}")
        return cls(replay, held, replace(replay.joined(held, change), notes=tuple(notes)), trouble)

    def previous(self, settings: Settings, label_fraction: float) -> pd.DataFrame:
        """The old sensor's held-out lines. It is fed the results that the successor is fed."""
        replay = self.replay
        held = (replay.places["case"] >= self.held).to_numpy()
        feedback = settings["protocol"].get("feedback", True) or "progress" in replay.lines
        if feedback and label_fraction == 1:
            return replay.lines[held]
        fed, results = np.zeros(len(held), bool), replay.lines["measured"].notna().to_numpy()
        for part in (~held, held)[: 1 + feedback]:
            fed[kept_labels(np.flatnonzero(results & part), label_fraction)] = True
        return replay.predict(fed)[held]


def train_successor(
    settings: Settings, splits: Mapping[str, Split], out: Path, tracker: Tracker
) -> dict[str, Any]:
    """Writes an ordinary run, with the comparison in its metrics, and returns those."""
    parts = [split.data for split in splits.values()]
    data = parts[0]
    if len(parts) > 1:
        data = MultiTarget(tuple(parts), notes_by_target({p.target.name: p.notes for p in parts}))
    if not isinstance(parts[0], Record):
        settings = settings | {"batch": settings["batch"] | {"validation": "campaigns"}}
    jobs, stacks = load_jobs([JobPlan(settings, {})], False, lambda _: data)
    run_jobs(jobs, stacks, finished_jobs(out, jobs), out, tracker)
    if error := tracker.errors["."]:
        raise SoftSensorError(error)

    metrics, lines = run_folder.read_metrics(out), read_held_out(out, list(splits))
    own = metrics.get("targets", dict.fromkeys(splits, metrics))
    fractions = in_order("label_fraction", settings["label_fraction"], list(splits))
    for (name, split), fraction in zip(splits.items(), fractions, strict=True):
        pairs = _paired(lines[name], split.previous(settings, fraction))
        found = compare(*pairs, split.data.target.unit, _CHANCE / len(splits))
        if split.cause and found["outcome"] != "better":
            found["summary"] += (
                f" The old sensor has been degraded since {split.replay.name(split.cause.case)} "
                "all the same: see softsensor check, and try again when more results have come."
            )
        own[name]["baselines"]["previous"] = {"rmse": found["previous_rmse"]}
        own[name] |= {"comparison": found, "decision": _decision([found])}
    metrics["decision"] = _decision([each["comparison"] for each in own.values()])
    write_run_page(out, metrics)
    text = json.dumps(metrics, indent=2, allow_nan=False)
    storage.write_atomically(out / run_folder.METRICS, text + "\n")
    return metrics


def compare(
    measured: np.ndarray, new: np.ndarray, old: np.ndarray, unit: str = "", chance: float = _CHANCE
) -> dict[str, Any]:
    """Whether the new predictions are `better` or `worse` than the old beyond chance, or `alike`.

    It is the test of Diebold and Mariano on d = |old error| − |new error|, which one wild result
    cannot decide: t = mean(d) / (std(d) sqrt(τ / n)), with n / τ − 1 degrees of freedom. τ is the
    larger correlation length of d and of the new errors.
    """
    errors = measured - new, measured - old
    gains, ours, theirs = (
        np.abs(errors[1]) - np.abs(errors[0]),
        *(rmse(measured, y) for y in (new, old)),
    )
    independent = len(gains) / max(map(correlation_length, (gains, errors[0])))
    is_clear = len(gains) >= _LEAST_COMPARED and independent >= 3
    if is_clear:
        reach = student_t(1 - 2 * chance, int(independent) - 1) * gains.std(ddof=1)
        is_clear = bool(abs(gains.mean()) * np.sqrt(independent) > reach)
    outcome, judged = "alike", "That could be chance."
    if len(gains) < _LEAST_COMPARED:
        judged = f"That is too few to tell; {_LEAST_COMPARED} are needed."
    elif min(ours, theirs) >= (1 - _LEAST_GAIN) * max(ours, theirs):
        judged = f"They differ by less than {percent(_LEAST_GAIN)}."
    elif is_clear and (gains.mean() > 0) == (ours < theirs):
        outcome = "better" if ours < theirs else "worse"
        judged = f"The successor is {outcome} beyond chance."
    summary = (
        f"On the latest {count(len(gains), 'result')}, which neither trained on, the successor's "
        f"RMSE is {number(ours, unit)} and the old sensor's {number(theirs, unit)}. {judged}"
    )
    scores = {"results": len(gains), "rmse": ours, "previous_rmse": theirs}
    return scores | {"outcome": outcome, "summary": summary}


def read_held_out(run: Path, targets: list[str]) -> dict[str, pd.DataFrame]:
    """The lines of a run's predictions.csv, for each target."""
    path, names = run / run_folder.PREDICTIONS, ("target", "batch", "measured", "prediction")
    with storage.refusing(path):
        types = dict(zip(names, (str, str, float, float), strict=True))
        lines = pd.read_csv(
            path, usecols=types.__contains__, dtype=types, keep_default_na=False, na_values=[""]
        )
        for name in lines.columns.intersection(names[:2]):
            lines[name] = lines[name].map(unguarded)
    return {
        name: lines[lines["target"] == name] if "target" in lines else lines for name in targets
    }


def _change(cause: Cause, replay: Replay) -> tuple[Change | None, str]:
    """What becomes of the data from before it. A step is known well enough to be corrected."""
    if cause.kind in _STILL_TRUE:
        return None, "The older results still hold, and are all kept."
    if cause.kind == "lab_shift":
        change = Change(cause.case, size=cause.size, factor=cause.factor)
        return change, "So the results from before then are shifted likewise."
    if cause.kind == "tag_offset" and replay.may_correct_tags:
        change = Change(cause.case, replay.core.tags.index(cause.tags[0]), cause.size)
        return change, "So its readings from before then are shifted likewise."
    return Change(cause.case), "So few of the results from before then are kept."


def _paired(new: pd.DataFrame, old: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The results with both predictions. Both have a line for each held-out row, or batch."""

    def keyed(lines: pd.DataFrame) -> pd.DataFrame:
        lines = lines.assign(batch=lines.get("batch", ""))
        return lines.set_index(["batch", lines.groupby("batch").cumcount()])

    pairs = keyed(new).join(keyed(old)["prediction"].rename("old"))
    measured, ours, theirs = pairs[["measured", "prediction", "old"]].dropna().to_numpy().T
    return measured, ours, theirs


def _decision(comparisons: list[dict[str, Any]]) -> str:
    """Of several targets, one must gain and none may lose."""
    outcomes = {each["outcome"] for each in comparisons}
    return "replace" if "better" in outcomes and "worse" not in outcomes else "keep"
