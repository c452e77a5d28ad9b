"""`softsensor train`: one job, or with -m a sweep."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from omegaconf import OmegaConf

from softsensor import config, storage
from softsensor.cli import display
from softsensor.cli.arguments import DATA_KEYS, parse
from softsensor.errors import SoftSensorError, printable
from softsensor.evaluation import run_folder
from softsensor.experiments.out_folder import claim, finished_jobs
from softsensor.experiments.plan import STACKED, JobPlan, load_jobs, plan_jobs
from softsensor.experiments.sweep import run_jobs

OWN_KEYS = ("out", "config", "cluster")


def main(words: Sequence[str]) -> int:
    flags, words = _hydra_flags(words)
    request = parse(words, DATA_KEYS | dict.fromkeys(OWN_KEYS, False), never_swept=OWN_KEYS)
    given_out, saved, cluster = (request.texts.pop(key, [None])[0] for key in OWN_KEYS)
    launcher = [each for each in request.overrides if each.lstrip("+").startswith("hydra")]
    request.overrides = [each for each in request.overrides if each not in launcher]
    if launcher and not any(each.startswith("hydra/launcher=") for each in launcher):
        raise SoftSensorError(f"{launcher[0]} needs hydra/launcher=. For the folder, use out=.")
    planned = plan_jobs(request, saved)
    if flags.cfg:
        _show_config(planned, launcher, flags.cfg, flags.package)
        return 0
    jobs, stacks = load_jobs(planned, request.multirun)
    notes = dict.fromkeys(note for stack in stacks for note in stack.data.notes)
    for note in notes:
        print(printable(note), flush=True)

    with claim(given_out) as out:
        done = finished_jobs(out, jobs)
        if done:
            print(f"{len(done)} of {len(jobs)} jobs in {out} are finished already.", flush=True)
        with display.Display([job.folder for job in jobs]) as progress:
            results = run_jobs(jobs, stacks, done, out, progress, cluster, launcher)
        if request.multirun:
            return _end_sweep(out, results, jobs[0])
        if error := progress.errors["."]:
            raise SoftSensorError(error)
    for note in storage.load(out / run_folder.DETAILS).notes:
        if note not in notes:
            print(printable(note))
    display.show_run(jobs[0].settings["model"]["name"], run_folder.read_metrics(out))
    print(f"The run is in {out}. Open {out / run_folder.PAGE}")
    return 0


def _hydra_flags(words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Those that show the config, and the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--cfg", choices=("job", "hydra", "all"))
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")  # a job's config always is
    try:
        return parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise SoftSensorError(f"{error}.") from error


def _show_config(jobs: list[JobPlan], launcher: list[str], part: str, package: str | None) -> None:
    """One YAML document for each job. It reads no data."""
    own = {}
    if part != "job":
        own["hydra"] = OmegaConf.to_container(config.compose(launcher, with_hydra=True).hydra)
    for number, job in enumerate(jobs[:1] if part == "hydra" else jobs):
        node = own if part == "hydra" else own | job.settings
        for key in package.split(".") if package else ():
            if not isinstance(node, dict) or key not in node:
                raise SoftSensorError(f"The config has no package {package}.")
            node = node[key]
        print("---\n" * bool(number) + config.as_yaml(node), end="")


def _end_sweep(out: Path, results: pd.DataFrame, job: JobPlan) -> int:
    keys = [key for key in dict.fromkeys([*run_folder.GROUPS, *job.swept]) if key not in STACKED]
    keys += ["target"] * ("targets" in results and "target" not in keys)
    display.show_sweep(results, keys)
    print(f"The results are in {out / run_folder.RESULTS}. Open {out / run_folder.PAGE}")
    failed = int((results["status"] != "ok").sum())
    if failed:
        print(f"Error: {failed} of {results['run'].nunique()} jobs failed.", file=sys.stderr)
    return int(failed > 0)
