"""Runs stacks on other machines: a Ray cluster, or whatever a Hydra launcher reaches."""

import json
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

from softsensor import config
from softsensor.cli.display import Display
from softsensor.errors import SoftSensorError, describe, require_extra
from softsensor.evaluation.run_folder import METRICS
from softsensor.experiments.plan import Errors, StackPlan, share_out
from softsensor.storage import write_atomically


@dataclass(frozen=True)
class Parcel:
    """What a Ray worker sends back."""

    errors: Errors
    files: dict[str, bytes]


def run_on_ray(stacks: list[StackPlan], out: Path, display: Display, address: str) -> None:
    if address != "auto" and ":" not in address:
        raise SoftSensorError(
            "cluster takes HOST:PORT of a running Ray head, or auto. For this machine's cores, "
            "leave it out."
        )
    require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise SoftSensorError(f"No Ray cluster answers at cluster={address}: {error}") from error
    try:
        stacks = share_out(stacks, int(ray.cluster_resources().get("CPU", 1)) or 1)
        on_gpu = stacks[0].jobs[0].settings["trainer"]["accelerator"] == "gpu"
        task = ray.remote(num_gpus=int(on_gpu), max_retries=3)(_run_and_pack)
        pending = {task.remote(stack): stack for stack in stacks}
        while pending:
            for done in ray.wait(list(pending), timeout=0.5)[0]:
                stack = pending.pop(done)
                try:
                    parcel = ray.get(done)
                except ray.exceptions.RayError as error:
                    reason = describe(error).strip().splitlines()[-1]
                    parcel = Parcel({job.folder: reason for job in stack.jobs}, {})
                for name in sorted(parcel.files, key=lambda name: name.endswith(METRICS)):
                    write_atomically(out / name, parcel.files[name])
                for job in stack.jobs:
                    display.finished(job.folder, parcel.errors[job.folder])
    finally:
        ray.shutdown()


def run_with_launcher(
    stacks: list[StackPlan], out: Path, display: Display, overrides: list[str]
) -> None:
    """Each stack is one job of the launcher. Its workers must see `out`."""
    import hydra
    from hydra.errors import HydraException

    if any("submitit" in override for override in overrides):
        require_extra("slurm", "submitit")
    logs = out.resolve() / ".launcher"
    for old in logs.glob("errors-*.json"):
        old.unlink()
    indices = ",".join(map(str, range(len(stacks))))
    argv = ["softsensor", "-m", *overrides, f"+stack={indices}"]
    argv += ["hydra.sweep.dir=${oc.env:SOFTSENSOR_LOGS}"]  # a path would need Hydra's escapes
    environment = {"SOFTSENSOR_LOGS": str(logs), "HYDRA_FULL_ERROR": "1"}
    task = partial(_run_launched, stacks, out.resolve(), logs)
    failure = "The launcher did not run this job."
    with mock.patch.object(sys, "argv", argv), mock.patch.dict(os.environ, environment):
        try:
            hydra.main(str(config.CONF), None, "1.3")(lambda settings: task(settings.stack))()
        except HydraException as error:
            raise SoftSensorError(f"The launcher did not start: {error}") from error
        except Exception as error:
            failure = describe(error).splitlines()[0]
    for index, stack in enumerate(stacks):
        path = logs / f"errors-{index}.json"
        errors = json.loads(path.read_bytes()) if path.exists() else {}
        for job in stack.jobs:
            display.finished(job.folder, errors.get(job.folder, failure))


def _run(stack: StackPlan, out: Path) -> Errors:
    from softsensor.experiments.jobs import run_stack

    def finished(folder: str, error: str | None) -> None:
        if error:
            print(f"Failed: {folder}: {error}", file=sys.stderr, flush=True)

    return run_stack(stack, out, finished, lambda name, share: None)


def _run_and_pack(stack: StackPlan) -> Parcel:
    with tempfile.TemporaryDirectory() as folder:
        errors = _run(stack, Path(folder))
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        return Parcel(errors, {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths})


def _run_launched(stacks: list[StackPlan], out: Path, logs: Path, index: int) -> None:
    write_atomically(logs / f"errors-{index}.json", json.dumps(_run(stacks[index], out)))
