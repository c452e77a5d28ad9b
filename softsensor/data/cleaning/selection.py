"""The keys that choose tags, periods and results, for files and built-in data sets alike."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from softsensor.data import names
from softsensor.data.batches import BatchSet
from softsensor.data.cleaning.running import is_off, parse_running, sampled_while_off
from softsensor.data.clock import (
    DAY,
    SECOND,
    format_period,
    parse_duration,
    parse_time,
    reading_gap,
    usual_gap,
)
from softsensor.data.knowledge.keys import choose_inputs, with_dead_times
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions, parse_number, parse_range
from softsensor.data.record import Clock, Lab, Readings, Record, Running, Target
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError

MIN_RESULTS = 12
Data = TypeVar("Data", Record, BatchSet, TrajectorySet)


def apply_options(data: Data, options: DataOptions) -> Data:
    """A built-in data set under these options. Data from files has had them applied already."""
    if data.file_options:
        return data
    notes = Notes()
    narrowed: Any
    if isinstance(data, BatchSet):
        options.check("batch", files=False)
        narrowed = narrow_batches(data, options, notes)
    elif isinstance(data, TrajectorySet):
        options.check("batch", files=False)
        narrowed = _with_sample_delay(narrow_trajectories(data, options, notes), options)
    else:
        options.check("continuous", files=False)
        periods = options.start or options.end or options.exclude_periods
        resplit = bool(periods or options.running or options.test_share)
        narrowed = narrow_record(data, options, notes, split=resplit)
        chosen = options.tags or options.exclude or narrowed.knowledge
        if resplit or chosen or options.bounds or options.log:
            narrowed = replace(narrowed, paper=None)  # the paper's inputs and split are fixed
    return replace(narrowed, notes=data.notes + notes.sentences())


def narrow_record(record: Record, options: DataOptions, notes: Notes, split: bool) -> Record:
    readings, lab, clock = record.readings, record.lab, record.readings.clock
    row = reading_gap(readings)
    step, memory, hold = (_duration(options, key, clock, row) for key in ("step", "memory", "hold"))
    running = parse_running(options.running, readings.tags) if options.running else record.running
    needed = running.tag if running else None
    tags, knowledge = choose_inputs(readings.tags, options, notes, record.target.name, needed)
    if tags != readings.tags:
        columns = [readings.tags.index(tag) for tag in tags]
        readings = replace(readings, values=readings.values.take(columns, axis=1), tags=tags)
    if options.start or options.end or options.exclude_periods:
        readings, lab = _within_periods(readings, lab, options, notes)
    target = _target(record.target, options)
    values = within_bounds(lab.values, target, notes)
    lab = Lab(lab.sampled, lab.known, values)[np.isfinite(values)]
    if running is not None and split:
        off = is_off(readings, running)
        notes.count(f"Rows while the unit was off ({options.running}), not trained on", off.sum())
        lab = while_running(lab, readings, running, notes)
    record = replace(
        record,
        readings=readings,
        lab=lab,
        target=target,
        running=running,
        step=step or record.step,
        memory=memory or record.memory,
        hold=record.hold if hold is None else hold,
        knowledge=with_dead_times(knowledge, tags, options, clock, row),
    )
    return _split(record, options, notes) if split else record


def narrow_batches(batches: BatchSet, options: DataOptions, notes: Notes) -> BatchSet:
    indicator = batches.indicator
    if options.indicator is not None:
        indicator = batches.tags[names.require("indicator", options.indicator, batches.tags)]
    tags, knowledge = choose_inputs(
        batches.tags, options, notes, batches.target.name, indicator, _constant_tags(batches)
    )
    columns = slice(None) if tags == batches.tags else [batches.tags.index(tag) for tag in tags]
    target = _target(batches.target, options)
    qualities = within_bounds(np.array([one.quality for one in batches.batches]), target, notes)
    narrowed = tuple(
        replace(one, values=one.values[:, columns], quality=float(quality))
        for one, quality in zip(batches.batches, qualities, strict=True)
    )
    batches = replace(batches, batches=narrowed, tags=tags, target=target, indicator=indicator)
    return with_lab_delay(replace(batches, knowledge=knowledge), options)


def narrow_trajectories(
    data: TrajectorySet, options: DataOptions, notes: Notes, unused: Collection[str] = ()
) -> TrajectorySet:
    if options.indicator is not None:
        raise SoftSensorError(
            "indicator= aligns batches for a final result, and these are predicted row by row. "
            "Leave it out, or give batch.predicts=final."
        )
    tags = tuple(tag for tag in data.tags if tag not in (*data.conditions, *unused))
    tags, known = choose_inputs(tags, options, notes, data.target.name, None, _constant_tags(data))
    tags, target = (*tags, *data.conditions), _target(data.target, options)
    columns, labs = [data.tags.index(tag) for tag in tags], [one.lab for one in data.batches]
    values = within_bounds(np.concatenate([lab.values for lab in labs]), target, notes)
    kept = np.split(np.isfinite(values), np.cumsum([len(lab) for lab in labs])[:-1])
    batches = tuple(
        replace(one, values=one.values[:, columns], lab=one.lab[own])
        for one, own in zip(data.batches, kept, strict=True)
    )
    return replace(data, batches=batches, tags=tags, target=target, knowledge=known)


def _with_sample_delay(data: TrajectorySet, options: DataOptions) -> TrajectorySet:
    if options.lab_delay is None:
        return data
    delay = parse_duration(options.lab_delay, Clock(True), row=usual_gap(data.batches[0].times))
    batches = tuple(
        replace(one, lab=replace(one.lab, known=one.lab.sampled + delay)) for one in data.batches
    )
    return replace(data, batches=batches, lab_delay=delay)


def _constant_tags(batches: BatchSet | TrajectorySet) -> list[str]:
    """Those with one value throughout. They would shift every model's scaling and penalty."""
    values = [one.values for one in batches.batches if len(one.values)]
    low, high = (of.reduce([of.reduce(each) for each in values]) for of in (np.fmin, np.fmax))
    return np.array(batches.tags, object)[low == high].tolist() if values else []


def with_lab_delay(batches: BatchSet, options: DataOptions) -> BatchSet:
    delay = options.lab_delay
    if delay is None:
        return batches
    if batches.dated:
        return replace(batches, lab_delay=parse_duration(delay, Clock(True)) / SECOND)
    if not delay.isdecimal():
        raise SoftSensorError(
            f"These batches have no dates, so lab_delay is a number of batches; not {delay!r}."
        )
    return replace(batches, lab_delay=float(delay))


def _duration(options: DataOptions, key: str, clock: Clock, row: int) -> int | None:
    text = getattr(options, key)
    duration = None if text is None else parse_duration(text, clock, key, row)
    if duration == 0 and key != "hold":
        raise SoftSensorError(f"{key} must be longer than 0.")
    return duration


def _within_periods(
    readings: Readings, lab: Lab, options: DataOptions, notes: Notes
) -> tuple[Readings, Lab]:
    clock = readings.clock

    def within(times: np.ndarray, start: str | None, end: str | None) -> np.ndarray:
        inside = np.ones(len(times), bool)
        if start:
            inside &= times >= parse_time(start.strip(), clock, assume_zone=True)
        if end:
            whole_day = clock.dated and len(end.strip()) <= len("2024-03-29")
            inside &= times <= parse_time(end.strip(), clock, assume_zone=True) + whole_day * (
                DAY - 1
            )
        return inside

    def kept(times: np.ndarray) -> np.ndarray:
        keep = within(times, options.start, options.end)
        for period in (part for item in options.exclude_periods for part in item.split(",")):
            start, dots, end = period.partition("..")
            keep &= ~within(times, start, end if dots else start)
        return keep

    rows = kept(readings.times)
    if not rows.any():
        raise SoftSensorError(
            "start, end and exclude_periods leave no readings. "
            f"The data runs from {format_period(readings.times, clock)}."
        )
    notes.count("Rows outside the periods chosen, left out", (~rows).sum())
    return readings[rows], _without(
        lab, ~kept(lab.sampled), "Lab results outside the periods chosen", notes
    )


def while_running(lab: Lab, readings: Readings, running: Running, notes: Notes) -> Lab:
    off = sampled_while_off(lab, readings, running)
    return _without(lab, off, "Lab results sampled while the unit was off", notes)


def _without(lab: Lab, unused: np.ndarray, reason: str, notes: Notes) -> Lab:
    notes.count(f"{reason}, left out", unused.sum())
    return lab[~unused]


def _target(target: Target, options: DataOptions) -> Target:
    if options.bounds is not None:
        lower, upper = parse_range(options.bounds, "bounds")
        target = replace(target, lower=lower, upper=upper)
    if options.log is not None:
        if options.log.lower() not in ("true", "false", "yes", "no", "1", "0"):
            raise SoftSensorError(f"log={options.log} is unknown. Use true or false.")
        target = replace(target, log=options.log.lower() in ("true", "yes", "1"))
    if options.typos is not None:
        if options.typos.lower() not in ("keep", "drop"):
            raise SoftSensorError(f"typos={options.typos} is unknown. Use keep or drop.")
        target = replace(target, keep_typos=options.typos.lower() == "keep")
    return target


def within_bounds(
    values: np.ndarray, target: Target, notes: Notes, training: bool = True
) -> np.ndarray:
    """The results, with NaN for those that the target cannot take."""
    outside = np.isfinite(values) & ~np.asarray(target.admits(values))
    if training and 5 * outside.sum() > np.isfinite(values).sum():
        raise SoftSensorError(
            f"{outside.sum()} lab results lie outside what bounds and log allow: they run from "
            f"{np.nanmin(values):g} to {np.nanmax(values):g}. Change those keys."
        )
    notes.count(
        "Lab results outside the bounds, left out",
        outside.sum(),
        (f"{value:g}" for value in values[outside][:5]),
    )
    return np.where(outside, np.nan, values)


def _split(record: Record, options: DataOptions, notes: Notes) -> Record:
    """Keep the results that have readings, and split them 60/15/25 by time."""
    times, lab = record.readings.times, record.lab
    outside = (lab.sampled < times[0]) | (lab.sampled > times[-1])
    lab = _without(lab, outside, "Lab results from before or after the readings", notes)
    gaps = np.diff(times)
    usual = int(np.quantile(gaps[:: len(gaps) // 10_000 + 1], 0.9)) if len(gaps) else 0
    reach = max(6 * usual, record.step or 0, record.hold or 0, usual_gap(lab.sampled) // 4)
    silence = lab.sampled - times[np.searchsorted(times, lab.sampled, "right") - 1]
    lab = _without(lab, silence > reach, "Lab results sampled in a gap of the readings", notes)
    if len(lab) < MIN_RESULTS:
        reasons = "".join(
            f" {note}" for note in notes.sentences() if "left out" in note and "esults" in note
        )
        raise SoftSensorError(
            f"Too few lab results: {len(lab)} of {record.target.name!r} can be used, and training "
            f"needs {MIN_RESULTS}.{reasons} Give a longer period in process and lab."
        )
    share = parse_number(options.test_share or "0.25", "test_share")
    if not 0 < share <= 0.8:
        raise SoftSensorError("test_share must be above 0 and at most 0.8, such as 0.25.")
    before_test = min(max(round(len(lab) * (1 - share)), 8), len(lab) - 2)
    training = min(round(0.8 * before_test), before_test - 2)
    starts = lab.sampled[[training, before_test]].tolist()
    return replace(record, lab=lab, validation_start=starts[0], test_start=starts[1])
