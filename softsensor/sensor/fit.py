"""Fits a continuous sensor to a record."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from softsensor.data.notes import SPARE_TAGS
from softsensor.data.record import Record
from softsensor.errors import SoftSensorError
from softsensor.models.formula.equation import Equation
from softsensor.models.formula.method import Formula
from softsensor.models.knowledge.shaping import fit_constrained
from softsensor.models.narrowing import varying_tags, with_tags
from softsensor.models.task import Method, Task
from softsensor.preprocessing.target import fit_target_scale
from softsensor.sensor.continuous import ContinuousSensor, FittedSensor
from softsensor.sensor.feedback.fit import fit_corrector
from softsensor.sensor.feedback.typos import find_typos
from softsensor.sensor.formula.fit import check_record, fit_formula, spare_tags
from softsensor.sensor.formula.grades import FormulaGrades
from softsensor.sensor.grades.training import TrainingGrades
from softsensor.sensor.knowledge import constraints_of, findings
from softsensor.sensor.model import Model
from softsensor.sensor.state import SensorState
from softsensor.sensor.training_rows import HORIZON, prepare_rows, wrap_predictor
from softsensor.sensor.transform import choose_logarithm

LEAST_LABELS = 5


def fit_sensor(
    method: Method,
    record: Record,
    seed: int = 0,
    paper: bool = False,
    cache: dict[Any, Any] | None = None,
) -> ContinuousSensor:
    """Learns from all the readings and lab results of the record.

    With `paper` there is no scaling, no search for typos and no lab feedback. Jobs that differ
    only in their lab results, method or seed may share a `cache`.
    """
    if is_formula := isinstance(method, Formula):
        check_record(record)
    data = prepare_rows(record, paper, {} if cache is None else cache, means_only=is_formula)
    grid, lab = data.stream.resampler.grid, record.lab[np.isfinite(record.lab.values)]
    places, matched = data.pair(lab)
    later = lab[~matched & (lab.sampled > grid.times(data.stream.step))]
    lab, places = lab[matched], places[matched]
    constraints = constraints_of(record.knowledge, record.readings.tags, data.health, grid.step)
    typos, tags = np.zeros(len(lab), bool), constraints.inputs(varying_tags(data.readings))
    grades = None
    if not paper and record.readings.grades is not None:
        grades = (FormulaGrades if is_formula else TrainingGrades)(record, data)
    if len(lab) >= LEAST_LABELS and grades:
        typos = grades.typos(lab, places)
    elif len(lab) >= LEAST_LABELS and not paper:
        typos = find_typos(lab.values, data.readings[places][:, tags].numpy(), record.target)
    good = lab.values[~typos]
    rows, slots = np.unique(places[~typos], return_inverse=True)  # averaged at each point
    if len(rows) < LEAST_LABELS:
        raise SoftSensorError(
            f"Too few lab results to train on: {len(rows)} have readings at their sample time, and "
            f"{LEAST_LABELS} are needed. Give a longer record or a larger label_fraction."
        )
    last_rows = data.last_rows(lab[~typos], places[~typos])
    task = Task(
        readings=data.readings,
        steps=data.steps,
        window=grid.window,
        rows=rows,
        labels=np.bincount(slots, good) / np.bincount(slots),
        validation_start=int(data.steps.searchsorted(grid.ceil(record.validation_start))),
        seed=seed,
        paper=paper,
        cache=data.cache if last_rows is None else {},
        last_rows=last_rows,
        delay=None if paper else -(-record.lab_delay // grid.step),
        constraints=constraints,
    )
    model: Model
    if isinstance(grades, FormulaGrades):
        fit, task, data, model = grades.fit_formula(method, task, tags, lab[~typos], places[~typos])
    elif grades:
        window = grades.start(method, task, lab[~typos], places[~typos])
        if window and record.memory is None:
            longer = replace(record, step=grid.step, memory=window * grid.step)
            return fit_sensor(method, longer, seed)
        fit, task, model = grades.fit(method)
    else:
        logarithm = None
        if not paper and not getattr(method, "in_plant_units", False):
            logarithm = choose_logarithm(with_tags(task, tags), record.target)
        scale = fit_target_scale(record.target, good, not paper, logarithm)
        task = replace(task, labels=np.bincount(slots, scale.forward(good)) / np.bincount(slots))
        if is_formula:
            fit, task, data = fit_formula(method, task, tags, data)
        else:
            fit = fit_constrained(method, task, tags)
        model = wrap_predictor(fit, task, data.health, scale)
    grid = data.stream.resampler.grid  # a formula's window grows to hold its filters
    history, corrector, notes = data.history.copy(), None, fit.notes
    if not paper:
        scaled = replace(lab, values=model.scale.forward(lab.values))
        corrector = fit_corrector(fit, task, model, grid, scaled, places, typos)
        corrector.expect(later)
        history.horizon = max(HORIZON, 4 * corrector.overdue_after)
    if model.scale.logarithm and not record.target.log:
        notes += ("The target is modelled on a logarithmic scale, which erred less in training.",)
    if typos.any():
        listed = ", ".join(f"{value:g}" for value in lab.values[typos][:5])
        notes += (f"Lab results left out of training as likely typos: {typos.sum()} ({listed}).",)
    notes += findings(record, model.predictor, grid.step)
    hints = record.file_options
    if is_formula:
        equation = getattr(model.predictor, "shared", model.predictor)
        hints = hints | {SPARE_TAGS: spare_tags(record, cast(Equation, equation))}
    fitted = FittedSensor(
        tags=record.readings.tags,
        units=record.units,
        lab_delay=record.lab_delay,
        training_period=(int(record.readings.times[0]), int(record.readings.times[-1])),
        file_options=hints,
        model=model,
        fingerprints=data.fingerprints,
        notes=notes,
        shares=fit.shares,
        grade=record.file_options.get("grade", "grade") if grades else None,
        knowledge=record.knowledge,
    )
    state = SensorState(data.stream.copy(), history, corrector)
    return ContinuousSensor(
        fitted, grades.running(state) if grades else state, record.readings.clock
    )
