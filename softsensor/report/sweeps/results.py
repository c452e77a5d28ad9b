"""A sweep's results.csv, in groups of jobs whose errors can be compared."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.errors import SoftSensorError
from softsensor.evaluation.metrics import NAMES
from softsensor.evaluation.wording import BASELINES
from softsensor.report.runs.reading import unguarded

BASELINE_COLUMNS = {text: f"baseline_{key}_rmse" for key, text in BASELINES.items()}
NUMBERS = ("label_fraction", *NAMES, "fit_seconds", *BASELINE_COLUMNS.values())
# A key of these groups makes another sensor. Any other key makes another problem.
_SENSOR_GROUPS = ("model", "members", "batch", "trainer")
_SCORING_KEYS = ("batch.validation", "batch.folds", "batch.share_encoder")


def read_results(path: Path) -> pd.DataFrame:
    """Settings stay text: a target may be called 101.10, or NA."""
    try:
        results = pd.read_csv(path, dtype=str, keep_default_na=False).apply(unguarded)
        numbers = {key: results[key].replace("", "nan").astype(float) for key in NUMBERS}
    except (KeyError, ValueError) as error:
        raise SoftSensorError(f"{path} is not as `train -m` wrote it: {error}") from error
    return results.assign(**numbers)


def varied(results: pd.DataFrame) -> list[str]:
    """The settings, other than the label fraction and the seed, that differ between the jobs."""
    settings = [key for key in results if key not in (*NUMBERS, "seed", "status", "run")]
    return [key for key in settings if results[key].nunique() > 1]


def label(job: pd.Series, keys: list[str]) -> str:
    """Such as `ssvaer, members=3`."""
    return ", ".join(
        job[key] if key in ("dataset", "model") else f"{key}={job[key]}" for key in keys
    )


@dataclass(frozen=True)
class Halving:
    """The errors of one sensor at a label fraction, and at half of it."""

    fraction: float
    before: float
    after: float
    seeds: tuple[float, float] | None  # the least and greatest after / before of any one seed
    interpolated: bool

    @property
    def ratio(self) -> float:
        return self.after / self.before if self.before else math.nan


@dataclass(frozen=True, eq=False)
class Problem:
    """Finished jobs that were scored on the same data in the same way."""

    name: str
    jobs: pd.DataFrame  # with a column `sensor`

    @cached_property
    def fractions(self) -> list[float]:
        return sorted(self.jobs["label_fraction"].unique())

    @cached_property
    def errors(self) -> dict[str, pd.DataFrame]:
        """For each sensor, its RMSE as seeds x fractions; NaN where a job failed."""
        return {
            str(name): jobs.pivot_table("rmse", "seed", "label_fraction").reindex(
                columns=self.fractions
            )
            for name, jobs in self.jobs.groupby("sensor", sort=False)
        }

    @cached_property
    def baselines(self) -> dict[str, pd.Series]:
        """For each baseline, its RMSE by fraction."""
        means = self.jobs.groupby("label_fraction")[list(BASELINE_COLUMNS.values())].mean()
        return {name: means[column] for name, column in BASELINE_COLUMNS.items()}

    @cached_property
    def other_baselines(self) -> dict[str, pd.Series]:
        """Those that are not among the sensors."""
        same = [
            name
            for key, name in BASELINES.items()
            if key in self.errors
            and np.allclose(self.errors[key].mean(), self.baselines[name], 1e-6, 0)
        ]
        return {name: row for name, row in self.baselines.items() if name not in same}

    @cached_property
    def best(self) -> str:
        """The sensor with the least error at the largest fraction."""
        fullest = self.jobs[self.jobs["label_fraction"] == self.fractions[-1]]
        return str(fullest.groupby("sensor", sort=False)["rmse"].mean().idxmin())


def problems(results: pd.DataFrame) -> list[Problem]:
    keys = varied(results)
    of_sensor = [k for k in keys if k.split(".")[0] in _SENSOR_GROUPS and k not in _SCORING_KEYS]
    of_problem = list(dict.fromkeys(["dataset", *(key for key in keys if key not in of_sensor)]))
    of_sensor = list(dict.fromkeys(["model", *of_sensor]))
    done = results[(results["status"] == "ok") & results["rmse"].notna()]
    done = done.assign(sensor=[label(job, of_sensor) for _, job in done[of_sensor].iterrows()])
    groups = done.groupby(of_problem, sort=False)
    return [Problem(label(jobs.iloc[0], of_problem), jobs) for _, jobs in groups]


def halvings(errors: pd.DataFrame) -> list[Halving]:
    """From seeds x fractions, largest fraction first.

    A fraction f keeps one result in round(1 / f). Where half as many was not run, the error is
    interpolated on log scales between its neighbours; it is never extrapolated.
    """
    errors = errors.dropna(axis=1, how="all").sort_index(axis=1, ascending=False)
    spacings = np.round(1 / errors.columns.to_numpy(float))
    found = []
    for place, spacing in enumerate(spacings):
        wider = int(spacings.searchsorted(2 * spacing))
        if wider == len(spacings):
            break
        near, far = spacings[wider - 1 : wider + 1]
        way = math.log(2 * spacing / near) / math.log(far / near)
        halved = errors.iloc[:, wider]
        if way < 1:
            halved = errors.iloc[:, wider - 1] ** (1 - way) * halved**way
        pairs = pd.DataFrame({"before": errors.iloc[:, place], "after": halved}).dropna()
        if len(pairs):
            ratios = pairs["after"] / pairs["before"]
            seeds = (ratios.min(), ratios.max()) if ratios.max() - ratios.min() > 0.005 else None
            before, after = pairs.mean()
            found.append(Halving(errors.columns[place], before, after, seeds, way < 1))
    return found
