"""Runs the planned jobs that a folder does not hold yet, and gathers their results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from softsensor.data.targets import in_order
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder
from softsensor.evaluation.metrics import BASELINES, NAMES
from softsensor.experiments import training_data, workers
from softsensor.experiments.plan import STACKED, JobPlan, StackPlan, share_out
from softsensor.experiments.tracker import Tracker
from softsensor.io.writing import write_csv


def run_jobs(
    jobs: list[JobPlan],
    stacks: list[StackPlan],
    done: set[str],
    out: Path,
    tracker: Tracker,
    cluster: str | None = None,
    launcher: Sequence[str] = (),
) -> pd.DataFrame:
    """The lines of results.csv. `done` holds the identities of the jobs to skip.

    They run here, on the Ray `cluster`, or under the `launcher` that these overrides set up.
    """
    is_sweep = jobs[0].folder != "."
    training_data.keep(stacks, out)
    stacks = [replace(s, jobs=[j for j in s.jobs if j.identity not in done]) for s in stacks]
    try:
        for job in jobs:
            if job.error or job.identity in done:
                tracker.finished(job.folder, job.error)
        if waiting := [stack for stack in stacks if stack.jobs]:
            _run(waiting, out, tracker, cluster, list(launcher))
    finally:
        results = pd.DataFrame([row for job in jobs for row in _results(out, job, tracker)])
        if is_sweep:
            write_csv(results, out / run_folder.RESULTS)
    if is_sweep:
        from softsensor.report.sweeps.page import write_sweep_page

        write_sweep_page(out)
    return results


def _run(
    stacks: list[StackPlan], out: Path, tracker: Tracker, cluster: str | None, launcher: list[str]
) -> None:
    count = stacks[0].jobs[0].settings["workers"]
    if count is not None and (not isinstance(count, int) or count < 1):
        raise SoftSensorError(f"workers must be 1 or more, not {count}.")
    if cluster:
        from softsensor.experiments.ray_cluster import run_on_ray

        return run_on_ray(stacks, out, tracker, cluster)
    if launcher:
        from softsensor.experiments.launcher import run_with_launcher

        return run_with_launcher(share_out(stacks, count or 1), out, tracker, launcher)
    has_gpu = workers.finds_gpu(stacks)
    count = count or (1 if has_gpu else workers.core_count())  # more would queue for the GPU
    stacks = share_out(stacks, count, int(has_gpu))
    if min(count, len(stacks)) == 1:
        return workers.run_here(stacks, out, tracker)
    return workers.run_in_processes(stacks, out, tracker, min(count, len(stacks)))


def _results(out: Path, job: JobPlan, tracker: Tracker) -> list[dict[str, Any]]:
    """A line for the job, or for each of its targets."""
    row = {group: job.settings[group]["name"] for group in run_folder.GROUPS}
    row |= {key: job.settings[key] for key in STACKED}
    for key, value in job.swept.items():
        row.setdefault(key, ";".join(map(str, value)) if isinstance(value, tuple | list) else value)
    status = tracker.errors.get(job.folder, "not finished") or "ok"
    metrics = run_folder.read_metrics(out / job.folder) if status == "ok" else {}
    end = {"status": " ".join(status.split()), "run": job.folder}
    if "targets" not in metrics:
        if isinstance(row["label_fraction"], list):
            row["label_fraction"] = min(row["label_fraction"])
        return [row | _scores(metrics) | end]
    fractions = in_order("label_fraction", row["label_fraction"], list(metrics["targets"]))
    row |= {"targets": ";".join(metrics["targets"])}
    return [
        row | {"target": target, "label_fraction": fraction} | _scores(metrics | own) | end
        for (target, own), fraction in zip(metrics["targets"].items(), fractions, strict=True)
    ]


def _scores(metrics: dict[str, Any]) -> dict[str, Any]:
    row = {name: metrics.get(name, float("nan")) for name in (*NAMES, "fit_seconds")}
    for name in BASELINES:
        row[f"baseline_{name}_rmse"] = metrics.get("baselines", {}).get(name, {}).get("rmse")
    return row
