"""Says whether a sensor has got worse, since when, and what the likely cause is.

Lab feedback hides a drift from the published error, so the model's own error is judged too. A
suspected cause is then undone in the data, and is believed if that takes the excess error away.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from softsensor.experiments.upkeep import tags
from softsensor.experiments.upkeep.replay import Replay, Scatter
from softsensor.experiments.upkeep.signs import LEAST_SINCE, Rise, correlation_length, find_rise

LEAST_RESULTS = 12
# Chosen on the seeds that scripts/bench_upkeep.py uses with --develop.
_ALLOWED_ERROR, _ALLOWED_MODEL_ERROR = 1.3, 1.4  # times the usual mean absolute error
_ALLOWED_WANDER = 2.2  # the same for a slow change of level, which lab feedback is there to follow
_ALLOWED_MISSES = 0.1  # more than in training, or than the 5% that are promised
_LARGEST = 5.0  # times the usual error that one result counts for, so that typos raise no alarm
_SUSPECTS = 3  # tags whose offset is undone, each at the cost of a replay
_CLEAR_OFFSET = 2.5  # the least `Offset.score` of a suspect
_SURE_OFFSET = 8.0  # and of a tag that is worth a warning although the error has not risen
_MOVED_OFFSET = 4.0  # and of a tag that speaks against mere wander
_AROUND, _ABRUPT = 12, 4.0  # results on each side of a step, and the standard errors it must span
_EXPLAINED = 0.7  # of the excess error, that undoing a cause must take away
_SIMPLER = 0.05  # more of it, that a later explanation must take away to oust an earlier
_RESIZED = np.linspace(0.7, 1.4, 36)  # how far a tag's estimated offset may be out
_MORE_OFTEN = 0.2  # of the cases: how much more a tag must fail, or leave its range, than before
_LEAST_RELIANCE = 0.02

_MEAN_ABSOLUTE, _ITS_SPREAD = 0.798, 0.756  # of a standard normal, and as a share of that mean
_FAILURES = ("input_stuck", "input_missing")

Kind = Literal[
    "tag_drift", "tag_offset", "tag_failure", "operating_region", "lab_shift", "plant_change"
]


class Usual(NamedTuple):
    """The training run's held-out scores."""

    rmse: float
    mae: float
    coverage: float
    results: int


@dataclass(frozen=True)
class Cause:
    kind: Kind
    case: int  # at which it began
    tags: tuple[str, ...] = ()
    size: float | None = None  # of a tag's offset by now, or of the lab's shift, in their units
    factor: float | None = None  # of the lab's shift, where that fits better than an amount


@dataclass(eq=False)
class Diagnosis:
    """Of the results of the cases before `until`, or of all."""

    replay: Replay
    usual: Usual
    until: int | None = None
    results: pd.DataFrame = field(init=False)

    def __post_init__(self) -> None:
        results = self.replay.results
        self.results = results if self.until is None else results[results["case"] < self.until]
        self.cases = self.results["case"].to_numpy()
        self.measured = self.results["measured"].to_numpy()

    @cached_property
    def uncorrected(self) -> np.ndarray:
        return self._at_results(self.replay.uncorrected())

    @cached_property
    def model_errors(self) -> np.ndarray:
        """Before lab feedback, in units of their size in training."""
        return self._errors(self.measured, self.uncorrected)

    @cached_property
    def rises(self) -> dict[str, Rise]:
        """The signs of trouble that last to the end, by name."""
        if len(self.results) < LEAST_RESULTS:
            return {}
        results, usual = self.results, self.usual
        errors = np.abs(self.measured - results["prediction"].to_numpy()) / usual.mae
        missed = (results["measured"] < results["lower"]) | (results["measured"] > results["upper"])
        misses = max(1 - usual.coverage, 0.05)
        errors, scatter = errors.clip(max=_LARGEST), self._scatter
        # Among its neighbours, so that the rise itself does not count as correlation.
        length = correlation_length(_detrended(errors))
        slow = max(length, correlation_length(np.abs(scatter.errors)))
        # The training run's scores are themselves uncertain.
        allowed = _ALLOWED_ERROR + _ITS_SPREAD * np.sqrt(length / usual.results)
        most = min(misses + _ALLOWED_MISSES, 0.99)
        model_errors = (np.abs(self.model_errors) / _MEAN_ABSOLUTE).clip(max=_LARGEST)
        model_error = find_rise(model_errors, _ALLOWED_MODEL_ERROR, _ITS_SPREAD, slow)
        if model_error and self._only_wanders(model_error.start, length):
            model_error = (
                find_rise(model_errors, _ALLOWED_WANDER, _ITS_SPREAD, slow) and model_error
            )
        found = {
            "error": find_rise(errors, allowed, _ITS_SPREAD * allowed, length),
            "model_error": model_error,
            "misses": find_rise(
                missed.to_numpy() / misses, most / misses, most**0.5 / misses * 1.2, length
            ),
        }
        return {name: rise for name, rise in found.items() if rise}

    @cached_property
    def start(self) -> int:
        """The first result of the trouble. The model's own error shows that best."""
        rises = self.rises
        return rises.get("model_error", min(rises.values())).start

    @cached_property
    def cause(self) -> Cause | None:
        if not self.rises:
            return None
        return self._failed_tag() or self._moved_tag() or self._new_region() or self._lab_or_plant()

    @cached_property
    def offsets(self) -> list[tags.Offset]:
        return tags.find_offsets(self._training, self._readings, _SUSPECTS)

    def doubtful_tags(self) -> list[Cause]:
        """Those in use that clearly disagree with the others, whatever the error does."""
        relied = self.replay.reliance() >= _LEAST_RELIANCE
        sure = [each for each in self.offsets[:1] if each.score > _SURE_OFFSET and relied[each.tag]]
        return [self._of_offset(each) for each in sure]

    def _only_wanders(self, start: int, length: float) -> bool:
        """Whether the model's errors have kept their scatter, made no step, and follow no tag."""
        earlier = self._scatter.errors / self._scatter.size
        errors, step = np.concatenate([earlier, self.model_errors]), len(earlier) + self._step
        around = round(_AROUND * length)
        before, after = errors[max(step - around, 0) : step], errors[step : step + around]
        noise = np.abs(_detrended(errors.clip(-_LARGEST, _LARGEST))) / _MEAN_ABSOLUTE
        chance = noise.mean() * np.sqrt(length / max(len(before), 1) + length / len(after))
        return bool(
            abs(after.mean() - _mean(before)) < _ABRUPT * chance
            and noise[len(earlier) + start :].mean() < _ALLOWED_MODEL_ERROR
            and all(offset.score < _MOVED_OFFSET for offset in self.offsets)
        )

    def _failed_tag(self) -> Cause | None:
        lines, cases = self.replay.lines, self.replay.places["case"].to_numpy()
        first = self.cases[self.start]
        since = (cases >= first) & (cases <= self.cases[-1])
        failed = lines["status"].isin(_FAILURES).to_numpy()
        if failed[since].mean() - _mean(failed[cases < first]) < 2 * _MORE_OFTEN:
            return None
        blamed = lines["blame" if "blame" in lines else "suspects"][since & failed]
        names = [name for name in str(blamed.mode().iloc[0]).split("; ") if name]
        spell = cases[np.flatnonzero(~failed & (cases <= cases[since & failed][0])).max(initial=0)]
        return Cause("tag_failure", int(spell), tuple(names))

    def _moved_tag(self) -> Cause | None:
        best, found = _EXPLAINED, None
        for offset in self.offsets:
            if offset.score < _CLEAR_OFFSET:
                break
            padded = np.pad(offset.offsets, (0, self._count - len(offset.offsets)), "edge")
            mended = self._at_results(self.replay.uncorrected(offset.tag, padded))
            change = self._errors(self.measured, mended) - self.model_errors
            explained, k = max(
                (self._explained(self.model_errors + k * change), k) for k in _RESIZED
            )
            if explained > best + _SIMPLER * bool(found):  # of two alike, the clearer offset
                best, found = explained, offset._replace(offsets=k * offset.offsets)
        if found and not found.drifts:  # the lab results date a step better than the tags do
            latest = self.cases[self._step]
            earliest = min(self.cases[self._step - 1] + 1, latest) if self._step else 0
            found = found._replace(start=int(np.clip(found.start, earliest, latest)))
        return found and self._of_offset(found)

    def _new_region(self) -> Cause | None:
        first, status = self.cases[self.start], self.results["status"].to_numpy()
        if np.mean(status[self.start :] == "unknown_grade") > 2 * _MORE_OFTEN:
            return Cause("operating_region", int(first))
        beyond = tags.beyond_training(self._training, self._readings) != 0
        before = beyond[max(2 * first - len(beyond), 0) : first]
        more = beyond[first:].mean(axis=0) - (before.mean(axis=0) if len(before) else 0)
        more -= 1 / np.sqrt(len(beyond) - first)  # what chance may give among few batches
        more[self.replay.reliance() < _LEAST_RELIANCE] = 0
        moved = [tag for tag in np.argsort(-more)[:_SUSPECTS] if more[tag] > _MORE_OFTEN]
        names = tuple(self.replay.core.tags[tag] for tag in moved)
        return Cause("operating_region", int(first), names) if names else None

    def _lab_or_plant(self) -> Cause:
        """A shift in the lab is one step, by an amount or a factor, and leaves the scatter."""
        count, measured, errors = len(self.measured), self.measured, self.model_errors
        since = np.arange(count) >= self._step
        size = float(np.median((measured - self.uncorrected)[since]))
        level = float(np.median(self.uncorrected[since]))
        mends = [measured - size * since]
        if level * (level + size) > 0:
            mends.append(measured / (1 + size / level * since))
        steps = [self._explained(self._errors(each, self.uncorrected)) for each in mends]
        factor = 1 + size / level if steps[-1] > steps[0] + _SIMPLER else None
        ramps = (np.arange(count) - np.linspace(0, count - LEAST_SINCE, 20)[:, None]).clip(0)
        drift = max(
            self._explained(errors - ramp * (ramp @ errors) / (ramp @ ramp)) for ramp in ramps
        )
        if max(steps) > max(_EXPLAINED, drift):
            return Cause("lab_shift", int(self.cases[self._step]), size=size, factor=factor)
        return Cause("plant_change", int(self.cases[self.start]))

    def _explained(self, errors: np.ndarray) -> float:
        """The share of the excess loss that is gone if the model's errors are these instead."""
        before, start = _loss(self.model_errors), self.start
        usual = np.clip(_mean(before[:start]), 0.25, 0.5) if start >= LEAST_SINCE else 0.4
        excess = np.sum(before[start:] - usual)
        return float(np.sum(before - _loss(errors)) / excess) if excess > 0 else 0.0

    def _of_offset(self, offset: tags.Offset) -> Cause:
        cause = Cause("tag_drift" if offset.drifts else "tag_offset", offset.start)
        return replace(cause, tags=(self.replay.core.tags[offset.tag],), size=offset.offsets[-1])

    def _errors(self, measured: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        scaled = self.replay.scaled
        return np.nan_to_num((scaled(measured) - scaled(prediction)) / self._scatter.size)

    def _at_results(self, by_line: np.ndarray) -> np.ndarray:
        return by_line[self.results.index]

    @cached_property
    def _step(self) -> int:
        """The result from which a constant offset fits the model's errors best."""
        sums = self.model_errors.clip(-4 * _LARGEST, 4 * _LARGEST)[::-1].cumsum()[::-1]
        return int(np.argmax((sums**2 / np.arange(len(sums), 0, -1))[: 1 - LEAST_SINCE]))

    @cached_property
    def _scatter(self) -> Scatter:
        return self.replay.scatter(self.usual.rmse)

    @cached_property
    def _training(self) -> np.ndarray:
        """Where too little of the training data is at hand, the first new cases stand in."""
        cases = self.replay.training_cases()
        if len(cases) >= tags.LEAST_CASES:
            return cases
        first = max(tags.LEAST_CASES - len(cases), len(self._readings) // 5)
        return np.vstack([cases, self._readings[:first]])

    @cached_property
    def _readings(self) -> np.ndarray:
        return self.replay.cases()[: self.until]

    @cached_property
    def _count(self) -> int:
        return int(self.replay.places["case"].iloc[-1]) + 1


def _loss(errors: np.ndarray) -> np.ndarray:
    """Huber's: square up to 2, and straight beyond, so that a typo does not decide."""
    size = np.abs(errors).clip(max=10 * _LARGEST)
    return np.where(size < 2, size**2 / 2, 2 * size - 2)


def _detrended(series: np.ndarray) -> np.ndarray:
    width = max(len(series) // 8, 2 * LEAST_SINCE)
    return series - pd.Series(series).rolling(width, center=True, min_periods=1).mean().to_numpy()


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
