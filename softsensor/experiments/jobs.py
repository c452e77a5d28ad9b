"""Runs the jobs of one stack, and writes each one's folder. This is what a worker does."""

import json
import os
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from softsensor import config, storage
from softsensor.config import Settings
from softsensor.data.batches import BatchSet
from softsensor.data.record import Record
from softsensor.errors import SoftSensorError, describe
from softsensor.evaluation import run_folder
from softsensor.evaluation.outcome import Outcome
from softsensor.experiments.evaluate import evaluate
from softsensor.experiments.out_folder import IDENTITY
from softsensor.experiments.plan import Errors, JobPlan, StackPlan
from softsensor.io.writing import write_csv
from softsensor.report.tensorboard import write_events
from softsensor.training.member import Trained
from softsensor.training.stacks import Job, Progress, run_fits
from softsensor.training.threads import one_thread

Finished = Callable[[str, str | None], None]  # a job's folder, and its error if it failed


@one_thread()
def run_stack(stack: StackPlan, out: Path, finished: Finished, progress: Progress) -> Errors:
    """`finished` hears of each job as it ends."""
    errors: Errors = {}
    cache: dict[Any, Any] = {}
    plans = {}
    for plan in stack.jobs:
        folder = out / plan.folder
        fit = partial(_fit, plan, folder, stack.data, cache)
        plans[Job(fit, folder / run_folder.CHECKPOINTS)] = plan
    trainer = config.build(stack.jobs[0].settings["trainer"], "trainer")
    for job in run_fits(list(plans), trainer, progress):
        plan, error = plans[job], job.error
        if error is None:
            try:
                _write(out / plan.folder, plan, job, stack.data)
            except Exception as failure:
                error = failure
        is_fault = not isinstance(error, SoftSensorError | OSError | MemoryError)
        message = describe(error) if error else None
        is_new = message not in errors.values()  # a stack's failure is that of all its jobs
        if error and is_new and (is_fault or os.environ.get("SOFTSENSOR_DEBUG")):
            traceback.print_exception(error)
        job.result, job.trained, errors[plan.folder] = None, [], message
        finished(plan.folder, message)
    return errors


def settings_text(settings: Settings) -> str:
    given = {key: value for key, value in settings.items() if value is not None}
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(given, Dumper=dumper, sort_keys=False, allow_unicode=True)


def _fit(plan: JobPlan, folder: Path, data: Record | BatchSet, cache: dict[Any, Any]) -> Outcome:
    for part in (folder, folder / run_folder.CHECKPOINTS, folder / run_folder.TENSORBOARD):
        storage.remove_partials(part)
    for name in run_folder.SENSORS.values():  # of an unfinished run, whose settings may differ
        (folder / name).unlink(missing_ok=True)
    storage.write_atomically(folder / IDENTITY, plan.identity)
    storage.write_atomically(folder / run_folder.CONFIG, settings_text(plan.settings))
    return evaluate(plan.settings, data, cache)


def _write(folder: Path, plan: JobPlan, job: Job, data: Record | BatchSet) -> None:
    outcome: Outcome = job.result
    metrics = outcome.metrics | {"fit_seconds": job.seconds}
    histories = _mean_histories(job.trained)
    write_csv(outcome.predictions, folder / run_folder.PREDICTIONS)
    for state, sensor in (("final", outcome.sensor), ("split", outcome.split_sensor)):
        if sensor is not None:
            storage.save(sensor, folder / run_folder.SENSORS[state], durable=False)
    notes = tuple(dict.fromkeys(data.notes + outcome.notes))
    descriptions = data.descriptions if isinstance(data, Record) else {}
    details = run_folder.Details(
        notes, outcome.details, histories, data.target, data.simulated, descriptions
    )
    storage.save(details, folder / run_folder.DETAILS, durable=False)
    events = folder / run_folder.TENSORBOARD
    write_events(events, plan.settings, metrics, histories, outcome.predictions)
    if plan.folder == ".":
        from softsensor.report.run_page import write_run_page

        write_run_page(folder, metrics)
    text = json.dumps(metrics, indent=2, allow_nan=False)
    storage.write_atomically(folder / run_folder.METRICS, text + "\n")


def _mean_histories(trained: list[tuple[str, Trained]]) -> dict[str, dict[str, np.ndarray]]:
    """Each network's curves, averaged over the members and folds that are like its first."""
    groups = defaultdict(list)
    for name, each in trained:
        groups[name].append(each.history)
    means = {}
    for name, (first, *others) in groups.items():
        alike = [
            h for h in others if h.keys() == first.keys() and len(h["rate"]) == len(first["rate"])
        ]
        means[name] = {key: np.mean([h[key] for h in (first, *alike)], axis=0) for key in first}
    return means
