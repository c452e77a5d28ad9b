"""`softsensor tune`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from softsensor import config
from softsensor.cli.arguments import DATA_KEYS, parse
from softsensor.config import Settings
from softsensor.data.batches import BatchSet
from softsensor.data.record import Record
from softsensor.data.targets import MultiTarget
from softsensor.errors import SoftSensorError, argument
from softsensor.experiments.evaluate import evaluate
from softsensor.experiments.out_folder import claim
from softsensor.experiments.plan import load_jobs, plan_jobs
from softsensor.experiments.search import (
    open_study,
    run_trials,
    searched_batches,
    searched_record,
    searched_trajectories,
)
from softsensor.storage import fingerprint, write_atomically
from softsensor.training.stacks import run_fit

OWN_KEYS = ("out", "config", "trials", "search")
SPACES = {"network": "network", "encoder": "autoencoder"}  # by a key that the model has
INNER_FOLDS = 5


def main(words: Sequence[str]) -> None:
    arguments = parse(words, DATA_KEYS | dict.fromkeys(OWN_KEYS, False))
    if arguments.multirun:
        raise SoftSensorError("`softsensor tune` searches one model at a time. Leave out -m.")
    given_out, saved, trials, search = (arguments.texts.pop(key, [None])[0] for key in OWN_KEYS)
    trials = trials or "30"
    if not trials.isdecimal() or int(trials) < 1:
        raise SoftSensorError(f"trials must be a whole number above zero, not {trials!r}.")
    (job,), (stack,) = load_jobs(plan_jobs(arguments, saved), sweep=False)
    if isinstance(stack.data, MultiTarget):
        raise SoftSensorError(
            "tune searches for one target. Name one; its tuned.yaml then trains with any targets."
        )
    settings, model = job.settings, job.settings["model"]
    search = search or next((name for key, name in SPACES.items() if key in model), None)
    if search is None:
        raise SoftSensorError(
            f"model={model['name']} has nothing to tune: it fits its own settings. "
            "Name a network, such as model=ssvaer or model=ae_hnn."
        )
    space = config.resolve(config.compose([f"+search={search}"], arguments.config_dir))["search"]

    inner = settings | {"label_fraction": 1.0}  # the labels are thinned here, once
    data: Any = stack.data
    if not isinstance(data, Record):
        options = config.build(settings["batch"], "batch")
        searched: Any = searched_batches if isinstance(data, BatchSet) else searched_trajectories
        data, scheme = searched(data, options, settings["label_fraction"])
        inner["batch"] = settings["batch"] | {
            "validation": "kfold",
            "folds": INNER_FOLDS,
            "early_stages": 0,
        }
        settings = settings | {"batch": settings["batch"] | {"validation": scheme}}
    else:
        data = searched_record(data, settings["label_fraction"])
        inner["protocol"] = settings["protocol"] | {"refit": False}
    trainer, cache = config.build(settings["trainer"], "trainer"), {}  # type: ignore[var-annotated]

    def score(candidate: Settings) -> float:
        fit = partial(evaluate, inner | {"model": candidate}, data, cache)
        return run_fit(fit, trainer).metrics["rmse"]

    with claim(given_out) as out:
        path = out / "tuned.yaml"
        if path.exists() and not (out / "study.db").exists():
            raise SoftSensorError(f"{out} already holds {path.name}. Choose another out.")
        with open_study(out / "study.db", fingerprint([job.identity, space])) as study:
            for trial in run_trials(study, model, space, score, int(trials), settings["seed"]):
                said = trial.user_attrs.get("error") or f"validation RMSE {trial.value:.4g}"
                print(f"Trial {trial.number + 1}: {said}", flush=True)
            best = study.best_trial
        write_atomically(path, config.as_yaml(settings | {"model": best.user_attrs["model"]}))
    print(
        f"Trial {best.number + 1} is best, with a validation RMSE of {best.value:.4g}. To train it:"
    )
    print(f"  softsensor train {argument(f'config={path}')}")
