"""The live engine of a batch sensor. A batch lasts for as long as its name stands on a node."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.clock import DAY, SECOND
from softsensor.data.notes import Notes
from softsensor.deploy.live.engines.base import (
    NUMBERS,
    Engine,
    Output,
    Receipt,
    Result,
    Sample,
    as_of,
)
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import LiveBatch, LiveState
from softsensor.io.grades import spelled_as_known
from softsensor.io.lab.batch_results import match_names
from softsensor.io.values.streamed import as_readings
from softsensor.sensor.batch.sensor import BatchSensor

_KEPT = 50  # finished batches, whose results correct the next; the feedback uses the nearest 40
_MOST_ROWS = 2000  # of a batch; beyond that, every second one is dropped
_REFRESH = 10 * SECOND  # between predictions, each of which goes over the kept batches
_LONGEST_PAST = 30 * DAY  # that is taken from the server's history or the logs
_PAST_ROWS = 20_000  # from the server's history
_GAP = 5  # rows without any reading, after which a batch may have ended unseen
_JUDGED, _MISSED = 10, 4  # a sound 95% interval misses 4 of 10 results once in a thousand


class BatchEngine(Engine):
    sensor: BatchSensor

    def __init__(self, state: LiveState, settings: LiveSettings) -> None:
        super().__init__(state, settings)
        self.labels = ("batch", "phase", "grade")
        self.spacing = self.past_spacing = max(round(self.sensor.sampling * state.unit), 1)
        self.predicted_at, self.is_outdated = 0, True
        self.said: pd.Series | None = None  # the line of `predict` that is published
        self.misses = np.empty(0, bool)  # of the last results
        self.has_looked, self.since = False, 0
        self.is_blind = False  # whether the last look did not show which batch runs
        self.ended: LiveBatch | None = None  # one whose final prediction is due
        self.joined: LiveBatch | None = None  # one that was found running

    @property
    def line(self) -> int:
        return self.predicted_at

    @property
    def health(self) -> str:
        if self.misses.sum() >= _MISSED:
            return "degraded"
        return "healthy" if len(self.misses) >= _MISSED else "unknown"

    @property
    def running(self) -> LiveBatch | None:
        batches = self.state.batches
        return batches[-1] if batches and not batches[-1].finished else None

    def poll(self, now: int, samples: Sequence[Sample], stalled: int = 0) -> Output:
        """A batch's final prediction stands until the next batch has one."""
        values, labels = self._look(now, samples)
        if self.ended:
            self._predict(now, self.ended)
            self.ended, self.is_outdated = None, self.running is not None
        elif self.is_outdated and self.state.batches and abs(now - self.predicted_at) >= _REFRESH:
            self._predict(now, self.state.batches[-1])
        if self.said is None:
            return Output(now, "off" if labels[0] == "" else "input_missing")
        said, failed = self.said, [self.tags[tag] for tag in np.flatnonzero(np.isnan(values))]
        status, blame = said["status"], filter(None, said["suspects"].split("; "))
        if labels[0] is None or (self.running and len(failed) > len(self.tags) / 2):
            return Output(now, "input_missing", blame=tuple(failed), batch=said["batch"])
        numbers = [float(said[name]) for name in NUMBERS]
        return self._output(now, status, numbers, blame, said["batch"], float(said["progress"]))

    def flush(self) -> None:
        """Each poll is in the state already."""

    def take_result(self, result: Result, after_outage: bool) -> bool:
        value = self._number(result)
        if np.isnan(value):
            return False
        if self.settings.lab_key:
            return self._enter(_label(result.batch) or "", value, result.time)
        if not self.state.inbox.is_new(result.time, value, self.spacing * _GAP, after_outage):
            return False
        ended = [one for one in self.state.batches if one.finished and one.times[-1] <= result.time]
        return self._enter(ended[-1].name if ended else "", value, result.time)

    def take_listed(self, now: int, listed: Mapping[Any, float]) -> tuple[bool, bool]:
        return sum(self._enter(name, value, now) for name, value in listed.items()) > 0, False

    def unseen(self, now: int, samples: Sequence[Sample] = ()) -> tuple[int, int]:
        if self.state.batches:
            since = int(self.state.batches[-1].times[-1])
        else:
            since = max(samples[at].time for at in self._naming) - 1
        since = max(since, now - _LONGEST_PAST)
        self.past_spacing = self.spacing * -(-max(now - since, 1) // (_PAST_ROWS * self.spacing))
        self.since = since
        return since, since

    def catch_up(self, now: int, histories: Sequence[Sequence[Sample]]) -> None:
        """Rows are taken from the start of each batch, and none where nothing was stored."""
        changes = [  # a name that is only stamped anew is no change
            later.time
            for at in self._naming
            for earlier, later in pairwise([Sample(0, None), *histories[at]])
            if later.value != earlier.value
        ]
        edges = np.unique([self.since, *np.clip(changes, self.since, now), now])
        spans = [np.arange(*ends, self.past_spacing) for ends in pairwise(edges)]
        times = np.concatenate([edges[:0], *spans])
        times = times[times > self.since]
        found, self.is_blind = [as_of(history, times) for history in histories], True
        for row, time in enumerate(times.tolist()):
            samples = [own[newest[row]] for own, newest in found]
            values, labels = self._parsed(samples)
            if time - max(sample.time for sample in samples) <= _GAP * self.past_spacing:
                self._take(time, values, *labels)
            else:
                self.is_blind = True
        self._look(now, [history[-1] for history in histories])

    def logged_from(self, now: int) -> int:
        batches = self.state.batches
        return int(batches[-1].times[-1]) if batches else now - _LONGEST_PAST

    def replay(self, now: int, readings: Iterable[pd.DataFrame], lab: pd.DataFrame | None) -> None:
        for frame in readings:
            values = frame.reindex(columns=self.tags).to_numpy(float)
            labels = frame[list(self.labels)].to_numpy().tolist()
            for time, row, own in zip(frame.index.asi8.tolist(), values, labels, strict=True):
                self._take(time, row, *own)
            if self.running and not set(self.tags) <= set(frame):
                self.state.warm_from = now + int(self.running.times[-1] - self.running.start)
        if lab is not None and len(lab):
            self.take_listed(now, dict(zip(lab["batch"], lab["value"], strict=True)))
        self.rows, self.receipts, self.ended = [], [], None

    @property
    def _naming(self) -> list[int]:
        """The places of the inputs that say which batch runs."""
        labels = enumerate(self.settings.labels, len(self.tags))
        return [at for at, name in labels if name in ("batch", "running")]

    def _look(self, now: int, samples: Sequence[Sample]) -> tuple[np.ndarray, list[Any]]:
        """Takes the present samples. A batch began at the source time of its name."""
        values, labels = self._parsed(samples)
        named = max(samples[at].time for at in self._naming)
        is_first = not self.has_looked and not self.state.batches
        self._take(now, values, *labels, since=named)
        if is_first:
            self.joined = self.running
        if self.joined and self.joined is self.running and named > self.joined.start:
            self.joined.partial = True  # the server stamps the name anew, so that was no start
        self.has_looked = True
        return values, labels

    def _parsed(self, samples: Sequence[Sample]) -> tuple[np.ndarray, list[Any]]:
        """The readings, then the batch, phase and grade. The batch is None if it is not known."""
        given = [sample.value for sample in samples]
        values = as_readings(given[: len(self.tags)], self.sensor.file_options, self.tags)
        labels = dict(zip(self.settings.labels, given[len(self.tags) :], strict=True))
        is_on = as_readings([labels.get("running", 1)], {}, ["running"]).item()
        name = "" if is_on == 0 or labels["batch"] == 0 else _label(labels["batch"])
        others = [_label(labels.get(each)) or "" for each in self.labels[1:]]
        return values, [None if np.isnan(is_on) else name, *others]

    def _take(
        self,
        time: int,
        values: np.ndarray,
        name: str | None,
        phase: str,
        grade: str,
        since: int | None = None,
    ) -> None:
        """One look at the plant. `since` is when the name came, if that was earlier."""
        batches, batch = self.state.batches, self.running
        last = int(batches[-1].times[-1]) if batches else 0
        began = since if since is not None and last <= since < time else time
        if name is None:
            self.is_blind = True
            return
        if self.is_blind and batch and name != batch.name:
            batch.partial |= time - last > _GAP * self.past_spacing
        self.is_blind = False
        if batch and name != batch.name:
            if began == last and len(batch.times) > 1:  # that row came before its own batch's name
                self._cut(batch, slice(-1))
            batch.finished, self.ended, batch = True, batch, None
            self.rows.append((began, ["", "", "", *[np.nan] * len(values)]))
        if not name or np.isnan(values[: len(self.sensor.tags)]).all():
            return
        if not batch and batches and batches[-1].name == name:  # it was only on hold
            batch, batches[-1].finished, self.ended = batches[-1], False, None
        if not batch:
            batch = LiveBatch(name, began, self.spacing, np.empty(0, np.int64), values[None][:0])
            self.state.batches = [*(one for one in batches[-_KEPT:] if one.name != name), batch]
        elif time == last and not np.array_equal(values, batch.values[-1], equal_nan=True):
            self._cut(batch, slice(-1))  # the tags of one time were written over two polls
        elif (time - batch.start) // self.spacing <= (last - batch.start) // self.spacing:
            return
        elif np.diff((batch.times[-2:] - batch.start) // batch.spacing).tolist() == [0]:
            self._cut(batch, slice(-1))  # of a thinned batch, that row only marked the end so far
        batch.times, batch.values = np.append(batch.times, time), np.vstack([batch.values, values])
        batch.phases.append(phase or next(reversed(batch.phases), ""))
        batch.grade, self.is_outdated = grade or batch.grade, True
        self.rows.append((time, [name, phase, grade, *values.tolist()]))
        if len(batch.times) > _MOST_ROWS:
            self._cut(batch, slice(None, None, 2))
            batch.spacing *= 2

    @staticmethod
    def _cut(batch: LiveBatch, kept: slice) -> None:
        batch.times, batch.values = batch.times[kept], batch.values[kept]
        batch.phases = batch.phases[kept]

    def _enter(self, name: str, value: float, time: int) -> bool:
        """Says whether the result is new."""
        batches, inbox = self.state.batches, self.state.inbox
        (at,) = match_names(np.array([name], object), [one.name for one in batches]).tolist()
        if at < 0 or not self.sensor.target.admits(value):
            receipt = Receipt(time, value, "no_readings" if at < 0 else "out_of_bounds", name)
            if inbox.seen.get(f"batch {name}") == value:
                return False
            inbox.remember(f"batch {name}", value)
        elif batches[at].quality == value:
            return False
        else:
            batch = batches[at]
            batch.quality, self.is_outdated = value, True
            fate = "no_readings" if batch.partial else "used"
            receipt = Receipt(int(batch.times[-1]), value, fate, batch.name)
        self.receipts.append(receipt)
        return True

    def _predict(self, now: int, wanted: LiveBatch) -> None:
        sensor, live = self.sensor, self.state.batches[: self.state.batches.index(wanted) + 1]
        grades = spelled_as_known([one.grade for one in live], Notes(dict(sensor.file_options)))
        batches = tuple(map(self._batch, live, grades))
        table = sensor.predict(
            BatchSet(batches, sensor.tags, sensor.conditions, sensor.target),
            self.settings.level,
            [one.finished for one in live],
        )
        table.loc[[one.partial for one in live], "status"] = "input_missing"
        judged = table.dropna(subset="measured").tail(_JUDGED)
        reach = (judged["measured"] - judged["prediction"]).abs() / judged["std"]
        self.misses = reach.to_numpy() > sensor.interval_factor(0.95)[0]
        self.said, self.predicted_at, self.is_outdated = table.iloc[-1], now, False

    def _batch(self, live: LiveBatch, grade: str) -> Batch:
        """A start that was missed is a gap. Each initial condition is its first good reading."""
        times, phases, count = live.times, live.phases, len(self.sensor.tags)
        values, later = live.values[:, :count], live.values[:, count:]
        conditions = later[np.isfinite(later).argmax(axis=0), np.arange(later.shape[1])]
        if times[0] - live.start > live.spacing:
            times, phases = np.append(live.start, times), [phases[0], *phases]
            values = np.vstack([np.full(count, np.nan), values])
        return Batch(
            live.name,
            (times - times[0]) / self.state.unit,
            values,
            conditions,
            np.nan if live.partial else live.quality,
            np.array(phases, object) if "phase" in self.settings.labels else None,
            grade=grade,
            end=times[-1] / SECOND,
        )


def _label(value: Any) -> str | None:
    """A name as a file would have it: 17.0 is 17."""
    if isinstance(value, float):
        return f"{value:.15g}" if np.isfinite(value) else None
    return None if value is None else str(value).strip()
