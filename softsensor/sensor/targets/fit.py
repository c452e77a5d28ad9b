"""Fits the sensor of a rare quality, with those of the frequent ones that help it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.record import Record
from softsensor.errors import SoftSensorError
from softsensor.models.formula.method import Formula
from softsensor.models.task import Method
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.feedback.model import ISSUED, VALUE
from softsensor.sensor.fit import fit_sensor
from softsensor.sensor.monitoring.effects import Effects
from softsensor.sensor.monitoring.fingerprints import RowFingerprints
from softsensor.sensor.targets.informed import InformedSensor, Source

_MORE_OFTEN = 2  # times as many results make a source, so that half or more are left to train it
_GAIN = 0.95  # of the error without it, which an input must reach; less comes by chance
_RELATED = 2.5  # standard errors of a rank correlation; an unrelated quality passes 1 time in 80


def fit_informed(
    method: Method,
    record: Record,
    seed: int = 0,
    paper: bool = False,
    cache: dict[Any, Any] | None = None,
    others: Sequence[Record] = (),
    feedback: bool = True,
) -> ContinuousSensor:
    """As `fit_sensor`, whose very sensor it returns unless one of the `others` helps.

    Their inputs are added one at a time, and each stays if it cuts the out-of-sample error. Their
    results that are not known by the record's last row wait in the sources. Without `feedback`,
    no such results are to come, so their lab corrections are not tried.
    """
    best = fit_sensor(method, record, seed, paper, cache)
    # A tag would reach the prediction through another's estimate too, against its sign or early.
    if paper or record.knowledge.signs or record.knowledge.dead_times:
        return best
    if isinstance(method, Formula):  # its exports have the plant's tags alone
        return best
    grid, alone, readings = best.grid, training_errors(best), record.readings
    plain = record = replace(record, step=grid.step, memory=grid.window * grid.step)
    sources: list[Source] = []
    errors, open_loop = alone, 0.0
    for other in sorted(others, key=lambda other: -len(other.lab)):
        if (source := _fit_source(method, plain, other, seed)) is None:
            continue
        inputs, _ = source.advance(readings.times, readings.values, readings.grades)
        counts = _worth_trying(inputs[:, : 1 + feedback], plain, alone)
        taken, without_results = None, 0.0
        for before, count in product(_scales(record, best, source), counts):
            trial = replace(source, corrects=count == 2)
            widened = _with_inputs(before, trial.inputs, inputs[:, :count])
            sensor = fit_sensor(method, widened, seed)
            old, new = _mean_squares(errors, own := training_errors(sensor))
            if new < _GAIN**2 * old:
                best, record, errors, taken = sensor, widened, own, trial
                without_results = trial.corrects * (without_results + old - new)
        sources, open_loop = sources + ([taken] if taken else []), open_loop + without_results
    if not sources:
        return best
    old, new = _mean_squares(alone, errors)
    names = ", ".join(name for source in sources for name in source.inputs)
    note = f"Further inputs cut the error in training by {1 - (new / old) ** 0.5:.0%}: {names}."
    fitted = replace(
        best.fitted,
        model=replace(best.model, effects=_with_indirect_effects(best, sources)),
        fingerprints=RowFingerprints.of(readings),
        notes=(*best.notes, note),
    )
    return InformedSensor(
        fitted, best.state, best.clock, sources=tuple(sources), open_loop_variance=open_loop
    )


def training_errors(sensor: ContinuousSensor) -> pd.Series:
    """By sample time and in plant units: out of sample, and after the lab feedback."""
    feedback, back = sensor.corrector.feedback, sensor.model.scale.back
    errors = back(feedback.journal[:, VALUE]) - back(feedback.journal[:, ISSUED.start])
    return pd.Series(errors, feedback.times[:, 0]).dropna()


def _with_indirect_effects(sensor: ContinuousSensor, sources: Sequence[Source]) -> Effects:
    """A failed tag also misleads the sensor through each source's estimate."""
    effects, plant_tags = sensor.model.effects, len(sources[0].sensor.tags)
    response, estimate = effects.response.copy(), plant_tags
    shared = np.delete(np.arange(response.shape[1]), slice(plant_tags, len(sensor.tags)))
    for source in sources:
        gain = effects.lasting[estimate] / sensor.model.health.scale[estimate]
        response[:, shared] += gain * source.sensor.model.effects.response
        estimate += len(source.inputs)
    return replace(effects, response=response)


def _fit_source(method: Method, record: Record, other: Record, seed: int) -> Source | None:
    """The other quality's sensor, at the start of the record and with all its results waiting.

    It is not trained on the result nearest to each of the record's own. That may be of the same
    sample, and the fit would pass some of it on before it was known.
    """
    times, lab = record.readings.times, other.lab[np.isfinite(other.lab.values)]
    known = lab[lab.known <= times[-1]]
    if len(known) < _MORE_OFTEN * len(record.lab):
        return None
    middles = known.sampled[:-1] + np.diff(known.sampled) // 2
    apart = np.ones(len(known), bool)
    apart[middles.searchsorted(record.lab.sampled)] = False
    own = {key: getattr(other, key) for key in ("target", "lab_delay", "file_options")}
    try:
        sensor = fit_sensor(method, replace(record, lab=known[apart], **own), seed)
    except SoftSensorError:  # too few of its results have readings in this period
        return None
    sensor = sensor.restarted(times[0])
    sensor.corrector.expect(lab)
    return Source(sensor)


def _worth_trying(inputs: np.ndarray, record: Record, errors: pd.Series) -> list[int]:
    """How many of a source's inputs to try: 1, 2, both or neither.

    The estimate must go with the results, and the correction with the errors that are left.
    """
    counts, results = [], pd.Series(record.lab.values, record.lab.sampled)
    for count, (column, values) in enumerate(zip(inputs.T, (results, errors), strict=False), 1):
        rows = (record.readings.times.searchsorted(values.index, "right") - 1).clip(0)
        pairs = pd.DataFrame({"input": column[rows], "value": values.to_numpy()}).dropna()
        if abs(pairs.corr("spearman").iloc[0, 1]) * len(pairs) ** 0.5 > _RELATED:
            counts.append(count)
    return counts


def _scales(record: Record, sensor: ContinuousSensor, source: Source) -> list[Record]:
    """The record, and before it the same on a logarithmic scale if the source has found one.

    Related qualities tend to share their scale, and few results seldom show it.
    """
    is_open = record.target.log is None and not sensor.model.scale.logarithm
    if is_open and source.sensor.model.scale.logarithm:
        return [replace(record, target=replace(record.target, presume_log=True)), record]
    return [record]


def _with_inputs(record: Record, names: tuple[str, ...], inputs: np.ndarray) -> Record:
    readings = record.readings
    values, tags = np.hstack([readings.values, inputs]), (*readings.tags, *names)
    return replace(record, readings=replace(readings, values=values, tags=tags))


def _mean_squares(first: pd.Series, second: pd.Series) -> tuple[float, float]:
    """Over the results that both have."""
    first, second = first.align(second, join="inner")
    return float((first**2).mean()), float((second**2).mean())
