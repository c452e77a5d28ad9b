"""Runs stacks on a Ray cluster. The data goes to the workers, and the job folders come back."""

import logging
import os
import tempfile
from pathlib import Path

from softsensor.errors import SoftSensorError, describe, require_extra
from softsensor.evaluation.run_folder import METRICS
from softsensor.experiments.plan import Errors, StackPlan, share_out, uses_gpu
from softsensor.experiments.tracker import Tracker
from softsensor.experiments.workers import run_unwatched
from softsensor.storage import write_atomically

RETRIES = 3  # of a stack whose worker dies


def run_on_ray(stacks: list[StackPlan], out: Path, tracker: Tracker, address: str) -> None:
    if address != "auto" and ":" not in address:
        raise SoftSensorError(
            "cluster takes HOST:PORT of a running Ray head, ray://HOST:PORT or auto. For this "
            "machine's cores, leave it out."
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
        resources = ray.cluster_resources()
        cpus, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "GPU"))
        task = ray.remote(max_retries=RETRIES)(_run_and_pack)
        pending = {
            task.options(num_gpus=int(uses_gpu(stack, gpus))).remote(stack): stack
            for stack in share_out(stacks, cpus or 1, gpus)
        }
        while pending:
            for done in ray.wait(list(pending), timeout=0.5)[0]:
                stack = pending.pop(done)
                try:
                    errors, files = ray.get(done)
                except ray.exceptions.RayError as error:
                    reason = describe(error).strip().splitlines()[-1]
                    errors, files = {job.folder: reason for job in stack.jobs}, {}
                for name in sorted(files, key=lambda name: name.endswith(METRICS)):
                    write_atomically(out / name, files[name])
                for folder, message in errors.items():
                    tracker.finished(folder, message)
    finally:
        ray.shutdown()


def _run_and_pack(stack: StackPlan) -> tuple[Errors, dict[str, bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        errors = run_unwatched(stack, Path(folder))
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        return errors, {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
