"""Chooses the grid's step, the window's length and the holds from the training data."""

import numpy as np

from softsensor.data.clock import HOUR, MINUTE, SECOND
from softsensor.data.record import Readings, Record
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.resampling import FOREVER, Grid, check_size

MAX_WINDOW = 2000  # rows, where the user sets both the step and the memory

_UNEVEN = 1.4  # the ratio of long to short gaps between rows that is more than jitter
_ROWS_A_RESULT = 8  # at most, in a record that is logged sample by sample
_FINEST = 4  # steps to the usual gap between such rows, so that the window still spans dozens
_USUAL_WINDOW, _LONGEST_WINDOW = 48, 128
_HOLD_STEPS = 6
_ROUND_STEPS = np.array(
    [m * 10**power for power in (6, 7, 8) for m in (1, 2, 5)]
    + [m * unit for unit in (SECOND, MINUTE) for m in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [m * HOUR for m in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168)]
)


def fit_grid(record: Record) -> Grid:
    """The step, memory and holds that suit this record, unless it sets them itself."""
    readings = record.readings
    usual, holds = np.array([_rhythm(readings, tag) for tag in range(len(readings.tags))]).T
    native = _native_step(readings, usual)
    span = int(np.minimum(np.diff(readings.times), 100 * native).sum())  # without long gaps
    memory = record.memory or _memory(record, record.step or native, span)
    step = record.step or _coarser_step(native, memory, readings.clock.dated)
    if not record.step and (fine := _step_between_samples(record)):
        native = fine
        step = _coarser_step(fine, record.memory or fine, dated=True)
    window = -(-memory // step)
    if record.memory is None:
        window = min(window, _LONGEST_WINDOW)
    # The memory counts from the end of the longest known dead time.
    waits = [-(-most // step) for _, most in record.knowledge.dead_times.values()]
    window += max(waits, default=0)
    if window > MAX_WINDOW:
        raise SoftSensorError(
            f"memory{' with dead_time' * bool(waits)} is {window:,} steps long, and the limit is "
            f"{MAX_WINDOW:,}. "
            "Give a shorter memory or a longer step."
        )
    check_size(span // step, len(readings.tags))
    phases, counts = np.unique(readings.times[-10_000:] % native, return_counts=True)
    origin = int(phases[counts.argmax()]) if 2 * counts.max() > counts.sum() else 0
    hold = np.maximum(holds, _HOLD_STEPS * step)
    if record.hold is not None:
        hold = np.full_like(hold, record.hold)
    return Grid(step, origin, window, np.minimum(hold, FOREVER), last_row="mean")


def _rhythm(readings: Readings, tag: int) -> tuple[int, int]:
    """A tag's usual gap between readings, and how long to hold one."""
    stretch = max(1, len(readings) // 20_000)
    if stretch > 1 and np.isfinite(readings.values[::stretch, tag]).mean() > 0.99:
        times = readings.times[-20_000:]  # read on every row
    else:
        times = readings.times[np.isfinite(readings.values[:, tag])]
    gaps = np.sort(np.diff(times))
    if not len(gaps):
        return FOREVER, FOREVER
    long = gaps[(len(gaps) - 1) * 9 // 10]
    rows = np.searchsorted(readings.times, times[[0, -1]])
    if 2 * len(times) < rows[1] - rows[0]:  # stored on change: long silences are normal
        long = max(long, gaps[-3:][0])
    return int(gaps[(len(gaps) - 1) // 2]), min(4 * int(long), FOREVER)


def _native_step(readings: Readings, usual: np.ndarray) -> int:
    if not readings.clock.dated:
        return 1
    usual = np.sort(usual[usual < FOREVER])
    if not len(usual):
        return MINUTE
    native = int(usual[len(usual) // 4])  # that of the faster tags
    if 2 * np.sum(np.diff(readings.times) == native) >= len(readings) - 1:
        return native
    nearest = _ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / native)).argmin()]
    return int(nearest) if 0.5 < nearest / native < 2 else native


def _step_between_samples(record: Record) -> int | None:
    """For uneven rows of which many have a lab result, a step that keeps the rows apart.

    The usual gap would put two of them, and so two results, on one point.
    """
    gaps = np.diff(record.readings.times)
    if not record.readings.clock.dated or not 0 < len(gaps) <= _ROWS_A_RESULT * len(record.lab):
        return None
    short, usual, long = np.quantile(gaps, [0.1, 0.5, 0.9], method="lower")
    if long < _UNEVEN * short or np.mean(gaps % usual == 0) > 0.95:
        return None
    fitting = _ROUND_STEPS[: _ROUND_STEPS.searchsorted(max(gaps.min(), usual // _FINEST), "right")]
    return int(fitting[-1]) if len(fitting) else None


def _memory(record: Record, step: int, span: int) -> int:
    memory = step * min(_USUAL_WINDOW, max(2, span // step // 5))
    if not record.readings.clock.dated:
        return memory
    lab_gap = int(np.median(np.diff(record.lab.sampled))) if len(record.lab) > 1 else 0
    return max(memory, min(max(4 * lab_gap, 6 * HOUR), 48 * HOUR, span // 10))


def _coarser_step(native: int, memory: int, dated: bool) -> int:
    """The first multiple of the native step that fits the memory into a window."""
    least = native * -(-memory // (native * _LONGEST_WINDOW))
    for step in _ROUND_STEPS.tolist() if dated and least > native else ():
        if least <= step <= 2 * least and step % native == 0:
            return step
    return least
