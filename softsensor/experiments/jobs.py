"""Runs the jobs of one stack, and writes each one's folder. This is what a worker does."""

import json
import os
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from softsensor import config, storage
from softsensor.data.kinds import Dataset
from softsensor.errors import SoftSensorError, describe
from softsensor.evaluation import run_folder
from softsensor.evaluation.outcome import Outcome
from softsensor.experiments.evaluate import evaluate
from softsensor.experiments.out_folder import IDENTITY
from softsensor.experiments.plan import Errors, JobPlan, StackPlan
from softsensor.io.writing import write_csv
from softsensor.report.tensorboard import JobWriter
from softsensor.training.member import mean_history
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
        writer = JobWriter(folder / run_folder.TENSORBOARD, plan.settings)
        plans[Job(fit, folder / run_folder.CHECKPOINTS, writer.add_curves)] = plan, writer
    trainer = config.build(stack.jobs[0].settings["trainer"], "trainer")
    for job in run_fits(list(plans), trainer, progress):
        (plan, writer), error = plans[job], job.error
        if error is None:
            try:
                _write(out / plan.folder, plan, job, stack.data, writer, list(trainer.keys))
            except Exception as failure:
                error = failure
        is_fault = not isinstance(error, SoftSensorError | OSError | MemoryError)
        message = describe(error) if error else None
        is_new = message not in errors.values()  # a stack's failure is that of all its jobs
        if error and is_new and (is_fault or os.environ.get("SOFTSENSOR_DEBUG")):
            traceback.print_exception(error)
        job.result, job.histories, errors[plan.folder] = None, {}, message
        finished(plan.folder, message)
    return errors


def _fit(plan: JobPlan, folder: Path, data: Dataset, cache: dict[Any, Any]) -> Outcome:
    for part in (folder, folder / run_folder.CHECKPOINTS):
        storage.remove_partials(part)
    for name in run_folder.SENSORS.values():  # of an unfinished run, whose settings may differ
        (folder / name).unlink(missing_ok=True)
    storage.write_atomically(folder / IDENTITY, plan.identity)
    storage.write_atomically(folder / run_folder.CONFIG, config.as_yaml(plan.settings))
    return evaluate(plan.settings, data, cache)


def _write(
    folder: Path,
    plan: JobPlan,
    job: Job,
    data: Dataset,
    writer: JobWriter,
    trainer_keys: list[str],
) -> None:
    outcome: Outcome = job.result
    metrics = outcome.metrics | {"fit_seconds": job.seconds}
    histories = {name: mean_history(each) for name, each in job.histories.items()}
    write_csv(outcome.predictions, folder / run_folder.PREDICTIONS)
    for state, sensor in (("final", outcome.sensor), ("split", outcome.split_sensor)):
        if sensor is not None:
            storage.save(sensor, folder / run_folder.SENSORS[state], durable=False)
    notes = tuple(dict.fromkeys(data.notes + outcome.notes))
    if trainer_keys and not job.histories:
        notes += (f"trainer.{trainer_keys[0]} had no effect, since this model trains no network.",)
    details = run_folder.Details.of(data, notes, outcome.details, histories)
    storage.save(details, folder / run_folder.DETAILS, durable=False)
    writer.add_results(metrics, outcome.predictions)
    if plan.folder == ".":
        from softsensor.report.runs.page import write_run_page

        write_run_page(folder, metrics)
    text = json.dumps(metrics, indent=2, allow_nan=False)
    storage.write_atomically(folder / run_folder.METRICS, text + "\n")
