"""`softsensor train`: one job, or with -m a sweep."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from softsensor import storage
from softsensor.cli import display, workers
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder
from softsensor.evaluation.metrics import BASELINES, NAMES
from softsensor.evaluation.run_folder import GROUPS
from softsensor.experiments.arguments import DATA_KEYS, parse
from softsensor.experiments.out_folder import claim, finished_jobs
from softsensor.experiments.plan import STACKED, JobPlan, StackPlan, load_jobs, plan_jobs, share_out
from softsensor.io.writing import write_csv

OWN_KEYS = ("out", "config", "cluster")


def main(words: Sequence[str]) -> int:
    arguments = parse(words, DATA_KEYS | dict.fromkeys(OWN_KEYS, False), never_swept=OWN_KEYS)
    given_out, saved, cluster = (arguments.texts.pop(key, [None])[0] for key in OWN_KEYS)
    launcher = [each for each in arguments.overrides if each.lstrip("+").startswith("hydra")]
    arguments.overrides = [each for each in arguments.overrides if each not in launcher]
    if launcher and not any(each.startswith("hydra/launcher=") for each in launcher):
        raise SoftSensorError(f"{launcher[0]} needs hydra/launcher=. For the folder, use out=.")
    jobs, stacks = load_jobs(plan_jobs(arguments, saved), arguments.multirun)
    notes = dict.fromkeys(note for stack in stacks for note in stack.data.notes)
    for note in notes:
        print(note, flush=True)

    with claim(given_out) as out:
        done = finished_jobs(out, jobs)
        if done:
            print(f"{len(done)} of {len(jobs)} jobs in {out} are finished already.", flush=True)
        stacks = [replace(s, jobs=[j for j in s.jobs if j.identity not in done]) for s in stacks]
        progress = display.Display([job.folder for job in jobs])
        try:
            with progress:
                for job in jobs:
                    if job.error or job.identity in done:
                        progress.finished(job.folder, job.error)
                _run([stack for stack in stacks if stack.jobs], out, progress, cluster, launcher)
        finally:
            if arguments.multirun:
                results = pd.DataFrame([_result(out, job, progress.errors) for job in jobs])
                write_csv(results, out / run_folder.RESULTS)
        if arguments.multirun:
            return _end_sweep(out, results, jobs[0])
        if error := progress.errors["."]:
            raise SoftSensorError(error)
    for note in storage.load(out / run_folder.DETAILS).notes:
        if note not in notes:
            print(note)
    display.show_run(jobs[0].settings["model"]["name"], run_folder.read_metrics(out))
    print(f"The run is in {out}. Open {out / run_folder.PAGE}")
    return 0


def _run(
    stacks: list[StackPlan],
    out: Path,
    progress: display.Display,
    cluster: str | None,
    launcher: list[str],
) -> None:
    if not stacks:
        return None
    settings = stacks[0].jobs[0].settings
    count = settings["workers"]
    if count is not None and (not isinstance(count, int) or count < 1):
        raise SoftSensorError(f"workers must be 1 or more, not {count}.")
    if cluster or launcher:
        from softsensor.cli.cluster import run_on_ray, run_with_launcher

        if cluster:
            return run_on_ray(stacks, out, progress, cluster)
        return run_with_launcher(share_out(stacks, count or 1), out, progress, launcher)
    count = count or workers.usual_count(stacks)
    stacks = share_out(stacks, count)
    if min(count, len(stacks)) == 1:
        return workers.run_here(stacks, out, progress)
    return workers.run_in_processes(stacks, out, progress, min(count, len(stacks)))


def _result(out: Path, job: JobPlan, errors: dict[str, str | None]) -> dict[str, Any]:
    row = {group: job.settings[group]["name"] for group in GROUPS}
    row |= {key: job.settings[key] for key in STACKED}
    for key, value in job.swept.items():
        row.setdefault(key, ";".join(value) if isinstance(value, tuple) else value)
    status = errors.get(job.folder, "not finished") or "ok"
    metrics = run_folder.read_metrics(out / job.folder) if status == "ok" else {}
    row |= {name: metrics.get(name, float("nan")) for name in (*NAMES, "fit_seconds")}
    for name in BASELINES:
        row[f"baseline_{name}_rmse"] = metrics.get("baselines", {}).get(name, {}).get("rmse")
    return row | {"status": " ".join(status.split()), "run": job.folder}


def _end_sweep(out: Path, results: pd.DataFrame, job: JobPlan) -> int:
    from softsensor.report.sweep_page import write_sweep_page

    write_sweep_page(out)
    keys = [key for key in dict.fromkeys([*GROUPS, *job.swept]) if key not in STACKED]
    display.show_sweep(results, keys)
    print(f"The results are in {out / run_folder.RESULTS}. Open {out / run_folder.PAGE}")
    failed = int((results["status"] != "ok").sum())
    if failed:
        print(f"Error: {failed} of {len(results)} jobs failed.", file=sys.stderr)
    return int(failed > 0)
