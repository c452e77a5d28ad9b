"""Claims the folder that a command writes to, so that no earlier or running work is lost."""

import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from softsensor.errors import SoftSensorError, argument
from softsensor.evaluation import run_folder
from softsensor.experiments import training_data
from softsensor.experiments.plan import JobPlan
from softsensor.storage import locked

IDENTITY = ".job"  # in a job's folder: the fingerprint of its settings and data
SWEEP = ".sweep"
LAUNCHER = ".launcher"  # the logs and locks of the jobs of a Hydra launcher
CURRENT = "current"  # in there: the name of the launch whose jobs may start
_BEFORE_ANY_WORK = {".lock", IDENTITY, run_folder.CONFIG, training_data.FILE}


@contextmanager
def claim(given: str | None) -> Iterator[Path]:
    """Holds the folder's lock. With no folder given, makes a new one under `outputs`."""
    if given is None:
        out = Path("outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}")
    else:
        out = Path(given).expanduser()
        if out.exists() and not out.is_dir():
            raise SoftSensorError(f"out={out} is a file. Name a folder.")
    try:
        with locked(out, "Choose another out."):
            _take_over_from_launched_jobs(out)
            yield out
    except (KeyboardInterrupt, SystemExit):
        print(f"To go on, repeat the command with {argument(f'out={out}')}", file=sys.stderr)
        raise
    except SoftSensorError:
        if given is None and {path.name for path in out.iterdir()} <= _BEFORE_ANY_WORK:
            shutil.rmtree(out)
        raise


def _take_over_from_launched_jobs(out: Path) -> None:
    """They outlive a killed command. One that runs keeps the folder; one that waits will quit."""
    for path in (out / LAUNCHER).glob("*/*.lock"):
        try:
            FileLock(path, blocking=False).acquire().lock.release()
        except Timeout:
            raise SoftSensorError(
                f"A job that an earlier command launched is still writing to {out}. Wait for it, "
                "or cancel it."
            ) from None
    (out / LAUNCHER / CURRENT).unlink(missing_ok=True)


def finished_jobs(out: Path, jobs: list[JobPlan]) -> set[str]:
    """The identities of the jobs that `out` holds already. Refuses a folder with other work."""
    sweep = jobs[0].folder != "."
    mend = "Choose another out, or delete it."
    names = [run_folder.PAGE, run_folder.RESULTS, run_folder.METRICS, run_folder.CONFIG]
    names += [run_folder.PREDICTIONS, *run_folder.SENSORS.values(), IDENTITY, SWEEP]
    if not (out / (SWEEP if sweep else IDENTITY)).exists():
        for name in names:
            if (out / name).exists():
                raise SoftSensorError(f"{out} already holds {name}, from other work. {mend}")
    found = {
        path.read_text()
        for path in out.glob(f"*/{IDENTITY}" if sweep else IDENTITY)
        if path.with_name(run_folder.METRICS).exists()
    }
    if found - {job.identity for job in jobs}:
        raise SoftSensorError(f"{out} holds an earlier run with other settings or data. {mend}")
    if sweep:
        (out / SWEEP).touch()
    return found
