"""Columns of the readings that come from the lab, and would give the answer away."""

from collections.abc import Sequence

import numpy as np

from softsensor.data import names
from softsensor.data.options import DataOptions
from softsensor.data.record import Lab, Readings, Record
from softsensor.errors import argument

EVERY_ROW = "Most rows have a lab result"  # the verdict repeats the note that starts so

_ROWS, _LEAST_RESULTS = 100_000, 30  # the middle of a long record is evidence enough
_PROBE_ROWS = 2000
_WITH_RESULTS = 0.8  # of a lab value's moves; the others are samples with no result for the target
_OFTEN = 0.3  # of the results move it; a tag that moves less often must keep to their very rows
_FEW_MOVES = 8  # so few may be an operator's, who acts on the hour as the lab does
_SET_POINTS = 4  # a tag with no more levels than this is a switch or a recipe, not a measurement
_CLOSE = 8  # usual gaps between results; a rounded copy changes within this, and a grade does not
_CORRECTED = 0.04  # of the results may differ from their copies, as retests do


def lab_values(readings: Readings, lab: Lab, options: DataOptions) -> list[str]:
    """The tags that are named as the lab's, or that behave so. A key that names one overrules."""
    kept = {names.find(name, readings.tags) for name in (*options.tags, *options.include)}
    near, lab = _middle(readings, lab)
    suspects = ~_turns_between_samples(near, lab)

    def found(dense: bool) -> list[str]:
        return [
            tag
            for at, tag in enumerate(readings.tags)
            if at not in kept
            and tag not in (options.running or "")
            and (names.LAB.search(tag) or (suspects[at] and _is_lab_value(near, at, lab, dense)))
        ]

    # If all tags move with the results, the rows between them only repeat or are blank.
    tags = found(_is_dense(near, lab))
    return tags if len(tags) < len(readings.tags) else found(dense=True)


def untold(readings: Readings, lab: Lab, options: DataOptions) -> tuple[str, ...]:
    """A sentence if lab values cannot be told from readings, and no key has chosen the tags."""
    if options.tags or options.exclude or not _is_dense(*_middle(readings, lab)):
        return ()
    return (
        f"{EVERY_ROW}, so other lab columns cannot be told from readings, and are inputs. If "
        "any comes from the lab, the scores are too good: leave it out with exclude=NAME.",
    )


def _is_dense(readings: Readings, lab: Lab) -> bool:
    return 3 * len(lab) > 2 * len(readings)


def _middle(readings: Readings, lab: Lab) -> tuple[Readings, Lab]:
    """The results that have readings, and the readings of their period."""
    times = readings.times
    lab = lab[(lab.sampled >= times[0]) & (lab.sampled <= times[-1])]
    if not len(lab):
        return readings, lab
    count = max(_LEAST_RESULTS, len(lab) * _ROWS // len(times))
    lab = lab[max(0, (len(lab) - count) // 2) :][:count]
    first, last = times.searchsorted([lab.sampled[0], lab.known.max()], "right")
    return readings[max(0, first - 2) : last + 1], lab


def _turns_between_samples(readings: Readings, lab: Lab) -> np.ndarray:
    """Held or interpolated results change direction at most once a sample. This is a quick test."""
    head = readings[:_PROBE_ROWS]
    steps = np.diff(head.values, axis=0)
    turns = (steps[1:] * steps[:-1] < 0).sum(axis=0)
    return turns > 1.5 * lab.sampled.searchsorted(head.times[-1]) + 3


def _is_lab_value(readings: Readings, tag: int, lab: Lab, dense: bool) -> bool:
    """Where every row has a result, every tag moves with them, and only a copy can be told."""
    good = np.isfinite(readings.values[:, tag])
    times, values = readings.times[good], readings.values[good, tag]
    if len(values) < 3 or len(lab) < 3:
        return False

    def copied(rows: np.ndarray) -> bool:
        return is_copy(values[rows.clip(0, len(values) - 1)], lab.values)

    if dense:
        lab = lab[:: len(lab) // _PROBE_ROWS + 1]
        return copied(times.searchsorted(lab.sampled))
    moves = np.flatnonzero(good)[1:][np.diff(values) != 0]
    if len(moves) > 2.5 * len(lab):
        return _bends_at_samples(times, values, lab.sampled)
    sparse = len(values) < 2 * len(lab)
    measured = len(np.unique(values)) > (2 if sparse else _SET_POINTS)
    if measured and _moves_with_results(readings.times, moves, lab, 2 if sparse else _FEW_MOVES):
        return True
    # A copy may be stamped at any time between the previous sample and the next.
    at_sample = times.searchsorted(lab.sampled)
    before_next = np.append(at_sample[1:], len(times)) - 1
    return any(map(copied, (at_sample, at_sample - 1, before_next, times.searchsorted(lab.known))))


def _moves_with_results(times: np.ndarray, moves: np.ndarray, lab: Lab, fewest: int) -> bool:
    """Whether the rows `moves` are those of the samples or the reports, give or take a row."""
    sampled, known = times.searchsorted(lab.sampled), times.searchsorted(lab.known)
    candidates = [sampled, known, times.searchsorted(lab.sampled, "right") - 1]
    if len(moves) < max(3, _OFTEN * len(lab)):
        by_chance = (len(lab) / len(times)) ** len(moves) > 1e-3
        exact = any(np.isin(moves, rows).all() for rows in candidates)
        return exact and len(moves) >= fewest and not by_chance
    candidates += [np.concatenate([rows - 1, rows, rows + 1]) for rows in (sampled, known)]
    return any(
        np.isin(moves, rows).mean() >= _WITH_RESULTS
        for rows in candidates
        if len(rows) == len(lab) or 3 * len(rows) <= len(times)
    )


def _bends_at_samples(times: np.ndarray, values: np.ndarray, sampled: np.ndarray) -> bool:
    """Whether lines between the sample times fit the tag far better than lines that miss them."""
    x = (times - times[0]).astype(float)

    def misfit(moments: np.ndarray) -> float:
        rows = np.union1d(times.searchsorted(moments), times.searchsorted(moments, "right") - 1)
        rows = np.unique(rows.clip(0, len(x) - 1))
        return float(np.quantile(np.abs(values - np.interp(x, x[rows], values[rows])), 0.75))

    between = times[times.searchsorted(sampled[:-1] + np.diff(sampled) // 2).clip(0, len(x) - 1)]
    return 4 * misfit(sampled) + 1e-6 * np.ptp(values) < misfit(between)


def batch_lab_values(trends: Sequence[np.ndarray], quality: np.ndarray) -> np.ndarray:
    """For each column of the trends (steps x tags), whether it holds one measurement a batch.

    It may stand on every row or on one, appear late, or take the place of the previous batch's.
    """
    found = np.zeros(trends[0].shape[1], bool)
    moves = [(np.abs(np.diff(one, axis=0)) > 0).sum(axis=0) for one in trends[:20]]
    for tag in np.flatnonzero(np.median(moves, axis=0) <= 1):
        columns = [one[np.isfinite(one[:, tag]), tag] for one in trends]
        filled = np.array([len(column) > 0 for column in columns])
        columns = [column for column in columns if len(column)]
        if len(columns) < 2 or np.mean([np.count_nonzero(np.diff(c)) <= 1 for c in columns]) < 0.9:
            continue
        first, late, last = np.array([(c[0], c[len(c) * 3 // 4], c[-1]) for c in columns]).T
        waits = np.mean(first == late) >= 0.9 or np.mean(first[1:] == last[:-1]) >= 0.8
        steps = np.diff(last)
        counts = len(last) > 10 and (steps < 0).sum() <= 0.1 * (steps > 0).sum()  # as wear does
        measured = len(np.unique(last)) > _SET_POINTS and not counts
        found[tag] = (waits and measured) or is_copy(last, quality[filled])
    return found


def is_copy(tag: np.ndarray, results: np.ndarray) -> bool:
    """Whether the tag's values are the results: scaled, transformed or rounded."""
    good = np.isfinite(results)
    tag, results = tag[good], results[good]
    if len(tag) < 8 or not np.ptp(tag) or not np.ptp(results):
        return False
    tag, results = _thinned(tag, results)
    own, levels = len(np.unique(tag)), len(np.unique(results))
    if own > _SET_POINTS and np.isclose(tag, results, rtol=1e-6, atol=0).mean() >= _WITH_RESULTS:
        return True
    for signed in (tag, -tag):
        ordered = signed[np.lexsort((signed, results))]
        if (np.diff(ordered) < 0).sum() <= _CORRECTED * min(own, levels):
            fine = min(own, levels) > 2 * _SET_POINTS or own == levels > _SET_POINTS
            return fine or (own > 2 and is_rounding(tag, results, _CLOSE))
    return False


def _thinned(tag: np.ndarray, results: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The commonest result counts once. It may be a zero, beside which a tag rests or wanders."""
    levels, counts = np.unique(results, return_counts=True)
    rest = results != (commonest := levels[counts.argmax()])
    return np.append(tag[rest], np.median(tag[~rest])), np.append(results[rest], commonest)


def is_rounding(labels: np.ndarray, values: np.ndarray, widest: float = np.inf) -> bool:
    """Whether the labels cut the values into ranges that touch, where grades would leave gaps.

    `widest` is the gap allowed, in usual gaps between neighbouring values.
    """
    order = np.lexsort((labels, values))
    labels, values = labels[order], values[order]
    cuts = np.flatnonzero(np.diff(labels)) + 1
    if not 0 < len(cuts) <= 2 * len(np.unique(labels)) or not np.ptp(values):
        return False
    widths = values[np.append(cuts, len(values)) - 1] - values[np.append(0, cuts)]
    allowed = min(0.5 * np.median(widths), widest * np.median(np.diff(np.unique(values))))
    return bool(np.median(values[cuts] - values[cuts - 1]) <= allowed)


def copies(record: Record) -> tuple[str, ...]:
    """A sentence for each tag that equals the target, up to scale, when it is sampled or known."""
    readings, lab = record.readings, record.lab[:: len(record.lab) // 2000 + 1]
    alike = np.zeros(len(readings.tags), bool)
    for moments in (lab.sampled, lab.known):
        inside = moments <= readings.times[-1]
        values = readings.values[np.searchsorted(readings.times, moments[inside], "right") - 1]
        for at, column in enumerate(values.T):
            good = np.isfinite(column)
            x, y = column[good], lab.values[inside][good]
            if len(x) >= 8 and np.ptp(x) and np.ptp(y):
                equal = np.mean(np.equal(*_thinned(x, y)))
                alike[at] |= abs(np.corrcoef(x, y)[0, 1]) > 0.999 or equal > _WITH_RESULTS
    return tuple(
        f"{tag!r} looks like a copy of the target. If it comes from the lab, give "
        f"{argument(f'exclude={tag}')}."
        for tag, flag in zip(readings.tags, alike, strict=True)
        if flag
    )
