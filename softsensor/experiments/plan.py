"""Turns a request into jobs, and groups those into the stacks that workers run."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from softsensor import config
from softsensor.config import Settings
from softsensor.data import lists
from softsensor.data.kinds import Dataset
from softsensor.data.knowledge.named_keys import gathered
from softsensor.data.record import Record
from softsensor.data.targets import parts_of
from softsensor.errors import SoftSensorError, describe
from softsensor.experiments.request import Request, read_yaml
from softsensor.storage import fingerprint

STACKED = ("label_fraction", "seed")  # jobs that differ only in these train together
# These keys of the trainer say where and how fast a job runs, and do not make it another job.
INCIDENTAL = ("name", "_target_", "accelerator", "checkpoint_seconds", "capture")
MOST_JOBS = 100_000
STACK_JOBS = 50  # more gain nothing on a CPU, and a job's files come at its stack's end
GPU_STACK_JOBS = 1000  # a GPU takes little longer for many small networks than for one

Errors = dict[str, str | None]  # by the job's folder; None for a job that succeeded


@dataclass(frozen=True)
class JobPlan:
    settings: Settings
    swept: dict[str, Any]
    identity: str = ""  # of its settings and data
    folder: str = "."  # relative to `out`
    error: str | None = None  # why it cannot start


@dataclass(frozen=True)
class StackPlan:
    data: Dataset
    jobs: list[JobPlan]


def plan_jobs(request: Request, saved_file: str | None = None) -> list[JobPlan]:
    """One job for each combination of the request's values, on top of a saved config."""
    saved = read_yaml(saved_file) if saved_file else None
    choices, typed = dict(_choices(request)), dict(request.values)
    every = choices | typed | request.texts
    if (count := math.prod(map(len, every.values()))) > MOST_JOBS:
        raise SoftSensorError(f"This sweep has {count:,} jobs, and the limit is {MOST_JOBS:,}.")
    stacked = {key: part.pop(key) for key in STACKED for part in (choices, typed) if key in part}
    swept = {key for key, values in every.items() if len(values) > 1}
    saved_texts = {key: value for key, value in (saved or {}).items() if key in config.DATA_KEYS}
    jobs = []
    for chosen, values in itertools.product(_product(choices), _product(typed)):
        overrides = [key if text is None else f"{key}={text}" for key, text in chosen.items()]
        composed = config.compose(overrides, request.config_dir, saved, values)  # it is slow
        for numbers in _product(stacked):
            for key, text in numbers.items():
                composed[key] = _number(key, str(text))
            settings = config.resolve(composed)
            for texts in _product(request.texts):
                given = chosen | values | numbers | texts
                labels = {key.lstrip("+"): given[key] for key in given if key in swept}
                jobs.append(JobPlan(gathered(settings | saved_texts | texts), labels))
    return jobs


def load_jobs(
    jobs: list[JobPlan],
    sweep: bool,
    load: Callable[[Settings], Dataset] = config.load_data,
) -> tuple[list[JobPlan], list[StackPlan]]:
    """Loads each data set once. A sweep's jobs get their folders, and keep their own errors."""
    loaded: dict[str, tuple[Any, str]] = {}
    planned: dict[str, JobPlan] = {}
    stacks: dict[str, StackPlan] = {}
    for job in jobs:
        source = repr(
            [
                job.settings["dataset"],
                job.settings["batch"]["predicts"],
                config.data_options(job.settings),
            ]
        )
        if source not in loaded:
            try:
                data = load(job.settings)
                loaded[source] = data, fingerprint(replace(data, notes=()))
            except (SoftSensorError, OSError) as error:
                if not sweep:
                    raise
                loaded[source] = None, describe(error)
        data, digest = loaded[source]
        identity = _identity(job.settings, digest)
        folder = _folder(job.settings, identity) if sweep else "."
        job = replace(job, identity=identity, folder=folder, error=None if data else digest)
        if identity not in planned and data:
            key = repr(_without(job.settings, STACKED))
            stacks.setdefault(key, StackPlan(data, [])).jobs.append(job)
        planned.setdefault(identity, job)
    return list(planned.values()), list(stacks.values())


def may_use_gpu(stack: StackPlan) -> bool:
    """Only networks do."""
    settings = stack.jobs[0].settings
    model = settings["model"]
    has_network = "network" in model or "epochs" in model.get("encoder", {})
    return has_network and settings["trainer"]["accelerator"] != "cpu"


def uses_gpu(stack: StackPlan, gpus: int) -> bool:
    """Under `trainer=auto`, a network takes a GPU if there is any."""
    is_required = stack.jobs[0].settings["trainer"]["accelerator"] == "gpu"
    return may_use_gpu(stack) and (is_required or gpus > 0)


def share_out(stacks: list[StackPlan], workers: int, gpus: int = 0) -> list[StackPlan]:
    """Cuts stacks so that every worker has a like share of each, with the longest first.

    `gpus` is the number of workers that are known to have one.
    """
    parts: dict[int, list[StackPlan]] = defaultdict(list)
    for stack in stacks:
        sharing, most = workers, STACK_JOBS
        if uses_gpu(stack, gpus) and "inputs" in stack.jobs[0].settings["model"]:  # it is stacked
            sharing, most = gpus or workers, GPU_STACK_JOBS
        count = max(min(math.ceil(4 * sharing / len(stacks)), sharing), -(-len(stack.jobs) // most))
        size = math.ceil(len(stack.jobs) / count)
        rows = sum(
            len(data.readings) if isinstance(data, Record) else len(data.batches)
            for data in parts_of(stack.data)
        )
        for start in range(0, len(stack.jobs), size):
            jobs = stack.jobs[start : start + size]
            parts[rows * len(jobs)].append(StackPlan(stack.data, jobs))
    return [part for cost in sorted(parts, reverse=True) for part in parts[cost]]


def _choices(request: Request) -> Iterator[tuple[str, list[Any]]]:
    """Each override's key with its values, in Hydra's grammar."""
    parser = OverridesParser.create()
    for text in request.overrides:
        values: list[Any]
        try:
            override = parser.parse_override(text)
            if override.is_sweep_override():
                values = list(itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1))
            else:
                values = [text.partition("=")[2] if "=" in text else None]
        except HydraException as error:
            reason = str(error).splitlines()[0]
            raise SoftSensorError(f"Cannot read the setting {text!r}: {reason}") from error
        if override.is_sweep_override() and not request.multirun:
            raise SoftSensorError(f"{text} has several values. Add -m to sweep over them.")
        yield override.get_key_element(), values


def _product(choices: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def _number(key: str, text: str) -> Any:
    if key == "label_fraction" and (items := lists.items(text.replace("(", "[").replace(")", "]"))):
        return [_number(key, item) for item in items]  # one for each target
    try:
        return int(text) if key == "seed" else float(text)
    except ValueError:
        kind = "a whole number" if key == "seed" else "a number in (0, 1]"
        raise SoftSensorError(f"{key} must be {kind}, not {text!r}.") from None


def _without(settings: Settings, keys: tuple[str, ...]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def _identity(settings: Settings, data: str) -> str:
    """The same for equal settings, whether they come from a command, a config or Python."""
    settings = settings | {"trainer": _without(settings["trainer"], INCIDENTAL), "workers": None}
    given = {key: value for key, value in settings.items() if value not in (None, (), [])}
    return fingerprint([json.dumps(given, sort_keys=True), data])


def _folder(settings: Settings, identity: str) -> str:
    name = "{dataset[name]}-{model[name]}-f{label_fraction}-s{seed}".format_map(settings)
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:100]}-{identity[:8]}"
