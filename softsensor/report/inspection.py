"""How a plant's files were understood, shown before any training."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from rich import box
from rich.table import Table

from softsensor.data import lists
from softsensor.data.batches import BatchSet
from softsensor.data.cleaning.shutdowns import find_shutdowns
from softsensor.data.clock import SECOND, format_duration, format_period, reading_gap, usual_gap
from softsensor.data.knowledge.keys import choose_inputs, statements, with_dead_times
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Readings, Record
from softsensor.data.targets import parts_of
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.io import batch, continuous
from softsensor.io.lab.records import NoTargetError
from softsensor.io.targets import load_targets
from softsensor.preprocessing.dead_time import dead_times
from softsensor.preprocessing.derived import RowDerivation
from softsensor.preprocessing.resampling import FOREVER
from softsensor.report.terminal import console

_STUCK_ROWS = 12
_GAP_STEPS = 6
_KNOWLEDGE = ("derived", "include", "positive", "negative", "dead_time")


def inspect_files(options: DataOptions, batches: bool = False, predicts: str | None = None) -> None:
    """The files are taken for batches if `batches` says so, or a key that only batches have."""
    in_batches = bool(batches or predicts or options.names_batches())
    if lists.items(options.target or ""):
        _inspect_targets(options, (predicts or "auto") if in_batches else None)
    elif in_batches:
        _inspect_batches(options, predicts or "auto")
    else:
        _inspect_continuous(options)


def _inspect_targets(options: DataOptions, predicts: str | None) -> None:
    """`predicts` is None for continuous data."""
    options.check("batch" if predicts else "continuous", files=True)
    data = load_targets(
        options,
        lambda own, _: batch.read(own, predicts=predicts) if predicts else continuous.load(own),
    )
    _print(data.notes if predicts else [*data.notes, *_gaps(parts_of(data)[0].readings)])
    for part in parts_of(data):
        _print(["", f"For {part.target.name!r}:"])
        if predicts:
            _show_batches(part)
        else:
            _show_tags(part.readings, part.units, part.knowledge, part)


def _inspect_continuous(options: DataOptions) -> None:
    options.check("continuous", files=True)
    notes = Notes()
    lab = continuous.lab_source(options, options.process, None)
    process = continuous.read_history(options.process, options, notes, holds_lab=lab is None)
    readings, record, problem = process.readings, None, None
    try:
        record = continuous.join(process, lab, options, notes, options.process)
        readings, sentences = record.readings, list(record.notes)
    except SoftSensorError as error:  # the readings are worth seeing all the same
        sentences, problem = [continuous.describe_readings(readings), *notes.sentences()], error
    sentences[1:1] = _gaps(readings)
    _print(sentences)
    knowledge = record.knowledge if record else Knowledge()
    if isinstance(problem, NoTargetError) and any(getattr(options, key) for key in _KNOWLEDGE):
        tags, knowledge = choose_inputs(readings.tags, options, Notes(), target="")
        knowledge = with_dead_times(knowledge, tags, options, readings.clock, reading_gap(readings))
    _show_tags(readings, process.units, knowledge, record)
    if record is None and options.running is None and (shutdowns := find_shutdowns(readings)):
        _print([shutdowns[0].suggestion])
    if isinstance(problem, NoTargetError):
        _print([str(problem)])
    elif problem is not None:
        raise problem


def _inspect_batches(options: DataOptions, predicts: str) -> None:
    options.check("batch", files=True)
    try:
        batches, hint = batch.read(options, predicts=predicts), []
    except NoTargetError as error:
        batches, hint = batch.read(options, lab=()), [str(error)]
    _print(batches.notes)
    _show_batches(batches)
    _print(hint)


def _show_batches(batches: BatchSet | TrajectorySet) -> None:
    is_sampled = isinstance(batches, TrajectorySet)
    console().print(_sampled_table(batches) if is_sampled else _batch_table(batches))  # type: ignore[arg-type]
    values = np.concatenate([one.values for one in batches.batches])
    stacked = Readings(np.arange(len(values)), values, batches.tags)
    _show_tags(stacked, batches.units, batches.knowledge, None)


def _show_tags(
    readings: Readings, units: dict[str, str], knowledge: Knowledge, record: Record | None
) -> None:
    """What the keys say of the tags, and a table of them all, with the derived ones."""
    _print(f"{tag!r} {said}." for tag, said in statements(knowledge, readings.clock))
    if knowledge.derived:
        holds = np.full(len(readings.tags), FOREVER)
        derivation = RowDerivation(readings.tags, Knowledge(knowledge.derived), holds)
        values = derivation.rows(readings.times, readings.values)[0]
        readings = replace(readings, values=values, tags=derivation.inputs)
        record = record and replace(record, readings=readings)
    console().print(_tag_table(readings, units, record))


def _sampled_table(data: TrajectorySet) -> Table:
    rows = [
        [
            one.name,
            one.grade,
            f"{len(one.times):,}",
            data.axis.describe(one.ages[-1]),
            data.axis.describe(usual_gap(one.times)),
            _share(np.isnan(one.values).mean()),
            f"{len(one.lab):,}",
            *map(_number, one.lab.values[[0, -1]] if len(one.lab) else [np.nan] * 2),
        ]
        for one in data.batches
    ]
    titles = ["Batch", "Grade", "Rows", "Length", "Step", "Missing", "Results", "First", "Last"]
    return _table(titles, rows)


def _batch_table(batches: BatchSet) -> Table:
    rows = [
        [
            one.name,
            one.grade,
            f"{len(one.times):,}",
            f"{one.times[-1]:,.0f}",
            f"{usual_gap(np.round(one.times * SECOND)) / SECOND:g}",
            _share(np.isnan(one.values).mean()),
            _number(one.quality),
        ]
        for one in batches.batches
    ]
    titles = ["Batch", "Grade", "Rows", "Length (s)", "Step (s)", "Missing", batches.target.name]
    return _table(titles, rows)


def _print(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(_plain(sentence))


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Columns with nothing in them are left out."""
    shown = [at for at in range(len(titles)) if any(row[at] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for at in shown:
        words = titles[at] in ("Tag", "Unit", "Batch", "Grade", "Remarks")
        table.add_column(_plain(titles[at]), justify="left" if words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(_plain(row[at]) for at in shown))
    return table


def _tag_table(readings: Readings, units: dict[str, str], record: Record | None) -> Table:
    clock = readings.clock
    delays = {one.tag: one for one in dead_times(record)} if record else {}
    rows = []
    for tag, column in zip(readings.tags, readings.values.T, strict=True):
        good = np.isfinite(column)
        times, values = readings.times[good], column[good]
        spread = np.quantile(values, [0, 0.5, 1]) if len(values) else [np.nan] * 3
        row = [tag, units.get(tag, ""), *map(_number, spread), _share(1 - good.mean())]
        delay = delays.get(tag)
        if delay is not None and delay.delay is not None:
            row += [format_duration(delay.delay, clock), f"{delay.correlation:+.2f}"]
        else:
            row += ["unclear" if delay else "", ""]
        rows.append([*row, _remark(times, values, readings)])
    titles = ["Tag", "Unit", "Min", "Median", "Max", "Missing", "Dead time", "Corr.", "Remarks"]
    return _table(titles, rows)


def _remark(times: np.ndarray, values: np.ndarray, readings: Readings) -> str:
    clock = readings.clock
    changes = np.flatnonzero(np.diff(values)) + 1
    if not len(changes):
        return "constant" if len(values) else "empty"
    remarks = []
    starts, ends = np.append(0, changes), np.append(changes, len(values))
    lengths = ends - starts
    # A set point or a valve rests for long as a rule; a sensor that mostly moves does not.
    if np.quantile(lengths, 0.9) <= 2 and len(changes) > _STUCK_ROWS <= lengths.max():
        at = lengths.argmax()
        duration = format_duration(times[ends[at] - 1] - times[starts[at]], clock)
        remarks.append(f"stuck at {_number(values[starts[at]])} for {duration}")
    if usual_gap(times) > 1.5 * usual_gap(readings.times[:10_000]):
        remarks.append(f"read every {format_duration(usual_gap(times), clock)}")
    return ", ".join(remarks)


def _gaps(readings: Readings) -> list[str]:
    times, clock = readings.times[np.isfinite(readings.values).any(axis=1)], readings.clock
    gaps = np.diff(times)
    long = np.flatnonzero(gaps > _GAP_STEPS * (np.quantile(gaps, 0.9) if len(gaps) else 0))
    if not len(long):
        return ["Gaps: none."]
    longest = gaps.argmax()
    return [
        f"Gaps: {len(long):,}, {format_duration(gaps[long].sum(), clock)} in all. The longest is "
        f"from {format_period(times[longest : longest + 2], clock)}."
    ]


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.5g}"


def _share(share: float) -> str:
    return f"{share:.1%}" if share else "0"
