"""A formula's sensor in plant units and by names: all that its page and its exports say.

Each step, `readings` are checked and held, `derived` tags are calculated from them, `signals` are
filled and limited, and `inputs` are delayed, filtered and added up.
"""

import ast
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from softsensor.data.clock import SECOND, format_times
from softsensor.data.record import Running, Target
from softsensor.models.formula.equation import Equation, Input
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.feedback.kalman import OFFSETS
from softsensor.sensor.feedback.model import KNOWN_SHARE

_LARGEST = 1e30  # stands for no limit; it fits a controller's single precision
_LONGEST = 2**30  # steps; and this fits its integers


@dataclass(frozen=True)
class Reading:
    tag: str
    unit: str
    valid_range: tuple[float, float]
    dead_zero: float  # while the unit runs, a reading smaller in size is bad too
    hold_steps: int  # for which the last good reading stands in for bad ones


@dataclass(frozen=True)
class Calculation:
    tag: str
    formula: str
    sources: tuple[str, ...]
    tree: ast.expr  # each name in it is a place in `sources`


@dataclass(frozen=True)
class Signal:
    """A measured or derived tag, as the inputs take it."""

    tag: str
    substitute: float  # where it has no value
    limits: tuple[float, float]
    training_range: tuple[float, float]


@dataclass(frozen=True)
class PlantInput:
    value: Calculation  # from signals
    unit: str
    gain: float
    gain_range: tuple[float, float]
    dead_time_steps: int
    filter_factor: float


@dataclass(frozen=True)
class Bias:
    gain: float = 0.0
    error_limit: float = 0.0
    lower: float = 0.0
    upper: float = 0.0
    value: float = 0.0


@dataclass(frozen=True)
class Grade:
    name: str
    level: float
    bias: float


@dataclass(frozen=True)
class Grades:
    """Each grade's share in the product is delayed and filtered as an input is."""

    tag: str
    dead_time_steps: int
    filter_factor: float
    own_share: float  # of each update, which goes to the grades' own biases
    known_share: float  # with less of these grades in the product, a lab result is not used
    known: tuple[Grade, ...]


@dataclass(frozen=True)
class Description:
    target: Target
    step_seconds: float | None  # None for data without times
    step_rows: int | None  # and only for that
    as_of: str  # the time of the last step
    intercept: float
    bias: Bias
    inputs: tuple[PlantInput, ...]
    signals: tuple[Signal, ...]
    derived: tuple[Calculation, ...]  # each after those that it needs
    readings: tuple[Reading, ...]
    running: Running | None
    lab_delay_steps: int  # at least 1, since no result corrects its own sample's prediction
    lab_memory_steps: int  # within which a result is expected, with room to spare
    grades: Grades | None


def is_formula(sensor: Any) -> bool:
    return isinstance(sensor, ContinuousSensor) and isinstance(equation_of(sensor), Equation)


def equation_of(sensor: ContinuousSensor) -> Any:
    predictor = sensor.model.predictor
    return predictor.shared if sensor.grade else predictor


def describe(sensor: ContinuousSensor) -> Description:
    equation, scale, grid = equation_of(sensor), sensor.model.scale, sensor.grid
    inputs = [_plant_input(sensor, each) for each in equation.inputs]
    signals = [_signal(sensor, column) for column in equation.columns]
    needed, derived = {signal.tag for signal in signals}, list[Calculation]()
    for each in reversed(sensor.knowledge.derived):
        if each.name in needed:
            derived.insert(0, Calculation(each.name, each.formula, each.sources, each.tree))
            needed |= set(each.sources)
    bias, overdue = Bias(), 0
    if sensor.corrector:
        feedback, overdue = sensor.corrector.feedback, sensor.corrector.overdue_after
        rule, unit = feedback.model.bias, scale.scale
        value, limit = feedback.state.kalman.offset * unit, rule.limit * unit
        bias = Bias(rule.gain, rule.error_limit * unit, -limit, limit, float(value))
    delay = max(-(-sensor.lab_delay // grid.step), 1)
    return Description(
        target=sensor.target,
        step_seconds=grid.step / SECOND if sensor.clock.dated else None,
        step_rows=None if sensor.clock.dated else grid.step,
        as_of=str(format_times(np.array([grid.times(sensor.stream.step)]), sensor.clock)[0]),
        intercept=scale.centre + scale.scale * equation.intercept + sum(c for _, c in inputs),
        bias=bias,
        inputs=tuple(each for each, _ in inputs),
        signals=tuple(signals),
        derived=tuple(derived),
        readings=tuple(_reading(sensor, tag) for tag in sensor.tags if tag in needed),
        running=sensor.stream.running,
        lab_delay_steps=delay,
        lab_memory_steps=4 * max(overdue, delay),
        grades=_grades(sensor) if sensor.state.grades else None,
    )


def _grades(sensor: ContinuousSensor) -> Grades:
    """Those of training, and then those whose level the lab results have shown since."""
    equation, feedback, unit = (
        equation_of(sensor),
        sensor.corrector.feedback,
        sensor.model.scale.scale,
    )
    record, tracker = feedback.state.grades, sensor.state.grades
    assert tracker
    own = (unit * feedback.state.kalman.mean[OFFSETS:][feedback.model.residual.grades]).tolist()
    known = [
        Grade(name, unit * equation.levels[place], own[place])
        if place < record.trained
        else Grade(name, own[place], 0.0)
        for place, name in enumerate(tracker.names)
        if not record.unknown()[place]
    ]
    transition, own_share = equation.transition, feedback.model.bias.own_share
    return Grades(
        sensor.grade, transition.dead_time, transition.factor, own_share, KNOWN_SHARE, tuple(known)
    )


def _scaling(sensor: ContinuousSensor, column: int) -> tuple[float, float]:
    """The model takes (reading - centre) / scale."""
    health = sensor.model.health
    if not health.standardise:
        return 0.0, 1.0
    return float(health.centre[column]), float(health.scale[column])


def _plant_input(sensor: ContinuousSensor, each: Input) -> tuple[PlantInput, float]:
    """The input, and what it adds to the intercept."""
    term, (centre, scale) = each.term, _scaling(sensor, each.term.tag)
    names = tuple(sensor.columns[tag] for tag in term.tags)
    units = [sensor.units.get(name, "") for name in names]
    first, second = ast.Name("0"), ast.Name("1")
    tree: ast.expr
    if term.log:
        slope, offset, unit = 1.0, -math.log(scale), ""
        formula, tree = f"log([{names[0]}])", ast.Call(ast.Name("log"), [first], [])
    elif term.divisor is not None:
        slope, offset, unit = _scaling(sensor, term.divisor)[1] / scale, 0.0, ""
        formula, tree = f"[{names[0]}]/[{names[1]}]", ast.BinOp(first, ast.Div(), second)
    else:
        slope, offset, unit, formula, tree = 1 / scale, -centre / scale, units[0], "", first
    size = sensor.model.scale.scale
    gain, low, high = (size * slope * number for number in (each.gain, *each.gain_range))
    value = Calculation(formula or names[0], formula, names, tree)
    described = PlantInput(value, unit, gain, (low, high), each.dead_time, each.factor)
    return described, size * each.gain * offset


def _signal(sensor: ContinuousSensor, column: int) -> Signal:
    health, (centre, scale) = sensor.model.health, _scaling(sensor, column)
    standard = np.array([0, *(each[column] for each in (*health.limits, health.low, health.high))])
    mean, low, high, least, most = (
        health.centre[column] + health.scale[column] * standard
    ).tolist()
    floor = centre + scale * float(equation_of(sensor).floors[column])
    return Signal(sensor.columns[column], mean, (max(low, floor), high), (least, most))


def _reading(sensor: ContinuousSensor, tag: str) -> Reading:
    place, limits, grid = sensor.tags.index(tag), sensor.stream.limits, sensor.grid
    low, high, zero = -_LARGEST, _LARGEST, 0.0
    if limits:
        low, high = limits.wild[:, place].clip(-_LARGEST, _LARGEST).tolist()
        zero = abs(float(limits.zero[place]))
    hold = min(int(grid.hold[place]) // grid.step, _LONGEST)
    return Reading(tag, sensor.units.get(tag, ""), (low, high), zero, hold)
