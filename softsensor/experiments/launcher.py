"""Runs each stack as one job of a Hydra launcher, such as Slurm's. Its workers must see `out`."""

import json
import uuid
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from filelock import FileLock
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from softsensor import config
from softsensor.errors import SoftSensorError, describe, require_extra
from softsensor.experiments.out_folder import CURRENT, LAUNCHER
from softsensor.experiments.plan import StackPlan
from softsensor.experiments.tracker import Tracker
from softsensor.experiments.workers import run_unwatched
from softsensor.storage import write_atomically


def run_with_launcher(
    stacks: list[StackPlan], out: Path, tracker: Tracker, overrides: list[str]
) -> None:
    """Returns once every job has ended, whichever way."""
    # submitit stops waiting for all its jobs when one dies, so each gets a launch of its own.
    one_each = any("submitit" in override for override in overrides)
    if one_each:
        require_extra("slurm", "submitit")
    logs = out.resolve() / LAUNCHER / uuid.uuid4().hex[:8]
    write_atomically(logs.parent / CURRENT, logs.name)
    setup_globals()
    folder = f"hydra.sweep.dir={config.quoted(str(logs))}"
    settings = config.compose([*overrides, folder], with_hydra=True)
    every = dict(enumerate(stacks))
    launches = [{index: stack} for index, stack in every.items()] if one_each else [every]
    at_once = min(len(launches), settings.hydra.launcher.get("array_parallelism", len(launches)))
    with config.own_hydra(), ThreadPool(at_once) as pool:
        for launched, failure in pool.imap_unordered(partial(_launch, settings, logs), launches):
            for index, stack in launched.items():
                path = logs / f"errors-{index}.json"
                errors = json.loads(path.read_bytes()) if path.exists() else {}
                for job in stack.jobs:
                    tracker.finished(job.folder, errors.get(job.folder, failure))


def _launch(
    settings: DictConfig, logs: Path, stacks: dict[int, StackPlan]
) -> tuple[dict[int, StackPlan], str]:
    """Also gives the error of any job that leaves no word of its own."""
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(settings))
    try:
        launcher = Plugins.instance().instantiate_launcher(
            context, partial(_run_launched, stacks, logs), settings
        )
    except (HydraException, ImportError) as error:
        raise SoftSensorError(f"The launcher did not start: {error}") from error
    try:
        for job in launcher.launch([[f"+stack={index}"] for index in stacks], min(stacks)):
            job.return_value  # noqa: B018 (it raises the job's error)
    except Exception as error:
        return stacks, describe(error).splitlines()[0]
    return stacks, "The launcher did not run this job."


def _run_launched(stacks: dict[int, StackPlan], logs: Path, settings: DictConfig) -> None:
    """Its lock keeps later commands out of the folder, even if this one's has been killed."""
    index = settings.stack
    with FileLock(logs / f"{index}.lock"):
        current = logs.parent / CURRENT
        if current.exists() and current.read_text() == logs.name:  # else another has taken over
            errors = run_unwatched(stacks[index], logs.parents[1])
            write_atomically(logs / f"errors-{index}.json", json.dumps(errors))
