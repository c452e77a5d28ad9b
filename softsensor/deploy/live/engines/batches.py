"""Collects the rows of batches. A batch lasts for as long as its name stands on a node."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.clock import DAY, SECOND
from softsensor.deploy.live.engines.base import (
    Engine,
    Output,
    Sample,
    as_of,
)
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import LiveBatch, LiveState
from softsensor.io.values.streamed import as_readings

_REFRESH = 10 * SECOND  # between predictions, each of which goes over whole batches
_LONGEST_PAST = 30 * DAY  # that is taken from the server's history or the logs
_PAST_ROWS = 20_000  # from the server's history
GAP = 5  # rows without any reading, after which a batch may have ended unseen
_JUDGED, _MISSED = 10, 4  # a sound 95% interval misses 4 of 10 results once in a thousand


class BatchEngine(Engine):
    """A subclass says what to predict from the rows, and which batch a lab result is for."""

    kept: int  # finished batches
    most_rows: int  # of a batch; beyond that, every second one is dropped

    def __init__(self, state: LiveState, settings: LiveSettings) -> None:
        super().__init__(state, settings)
        self.labels = ("batch", "phase", "grade")
        self.spacing = self.past_spacing = settings.step
        self.predicted_at, self.is_outdated = 0, True
        self.said: Output | None = None  # the last prediction
        self.misses = np.empty(0, bool)  # whether each recent result fell outside its 95% interval
        self.has_looked, self.since = False, 0
        self.is_blind = False  # whether the last look did not show which batch runs
        self.ended: LiveBatch | None = None  # one whose final prediction is due
        self.joined: LiveBatch | None = None  # one that was found running

    @property
    def line(self) -> int:
        return self.predicted_at

    @property
    def health(self) -> str:
        says_so = self.said is not None and self.said.status == "degraded"
        if says_so or self.misses[-_JUDGED:].sum() >= _MISSED:
            return "degraded"
        return "healthy" if len(self.misses) >= _MISSED else "unknown"

    @property
    def running(self) -> LiveBatch | None:
        batches = self.state.batches
        return batches[-1] if batches and not batches[-1].finished else None

    def poll(self, now: int, samples: Sequence[Sample], stalled: int = 0) -> Output:
        values, (name, *_) = self._look(now, samples)
        is_due = self.is_outdated and abs(now - self.predicted_at) >= _REFRESH
        if self.state.batches and (self.ended or is_due):
            batch, self.ended = self.ended or self.state.batches[-1], None
            self.is_outdated = batch is not self.state.batches[-1]
            self.said, self.predicted_at = self._predict(now, batch), now
        said, failed = self.said, [self.tags[tag] for tag in np.flatnonzero(np.isnan(values))]
        if name is None or (name and (not said or len(failed) > len(self.tags) / 2)):
            return Output(now, "input_missing", blame=tuple(failed), batch=name or "")
        if said is None or said.status == "off":
            return Output(now, "off")
        if np.isnan(said.numbers[0]):
            return replace(said, time=now)
        return self._output(now, said.status, said.numbers, said.blame, said.batch, said.progress)

    def flush(self) -> None:
        """Each poll is in the state already."""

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
            if time - max(sample.time for sample in samples) <= GAP * self.past_spacing:
                self._take(time, values, labels)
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
                self._take(time, row, own)
        for batch in self.state.batches[-1:]:
            lacks_phase = "phase" in self.settings.labels and not batch.phases[-1]
            if lacks_phase or np.isnan(batch.values[-1]).any():
                self.state.warm_from = batch.start + 1
        if lab is not None and len(lab):
            self._take_logged(lab)
        self.rows, self.receipts, self.ended = [], [], None

    def is_warm(self, now: int) -> bool:
        """It looks back to the start of the last batch."""
        return super().is_warm(self.state.batches[-1].start if self.state.batches else now)

    @abstractmethod
    def _predict(self, now: int, batch: LiveBatch) -> Output:
        """What to publish from now on."""

    @abstractmethod
    def _take_logged(self, lab: pd.DataFrame) -> None:
        """Takes the results of lab.csv."""

    def _is_row(self, batch: LiveBatch, time: int, values: np.ndarray) -> bool:
        """Whether this look is the first of its step."""
        return (time - batch.start) // self.spacing > (
            batch.times[-1] - batch.start
        ) // self.spacing

    def _rows(self, batch: LiveBatch) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Its times, values and phases. A start that was missed is a gap."""
        times, values, phases = batch.times, batch.values, batch.phases
        if times[0] - batch.start > self.spacing:
            times, phases = np.append(batch.start, times), [phases[0], *phases]
            values = np.vstack([np.full(len(self.tags), np.nan), values])
        return times, values, phases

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
        self._take(now, values, labels, named)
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
        name = "" if is_on == 0 or labels["batch"] == 0 else label_of(labels["batch"])
        others = [label_of(labels.get(each)) or "" for each in self.labels[1:]]
        return values, [None if np.isnan(is_on) else name, *others]

    def _take(
        self, time: int, values: np.ndarray, labels: list[Any], since: int | None = None
    ) -> None:
        """One look at the plant. `since` is when the name came, if that was earlier."""
        (name, phase, grade), batches, batch = labels, self.state.batches, self.running
        last = int(batches[-1].times[-1]) if batches else 0
        began = since if since is not None and last <= since < time else time
        if name is None:
            self.is_blind = True
            return
        if self.is_blind and batch and name != batch.name:
            batch.partial |= time - last > GAP * self.past_spacing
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
            batch = LiveBatch(
                name, began, self.settings.row_gap, np.empty(0, np.int64), values[None][:0]
            )
            self.state.batches = [
                *(one for one in batches[-self.kept :] if one.name != name),
                batch,
            ]
        elif time == last and not np.array_equal(values, batch.values[-1], equal_nan=True):
            self._cut(batch, slice(-1))  # the tags of one time were written over two polls
        elif time <= last or not self._is_row(batch, time, values):
            return
        elif np.diff((batch.times[-2:] - batch.start) // batch.spacing).tolist() == [0]:
            self._cut(batch, slice(-1))  # of a thinned batch, that row only marked the end so far
        batch.times, batch.values = np.append(batch.times, time), np.vstack([batch.values, values])
        batch.phases.append(phase or next(reversed(batch.phases), ""))
        batch.grade, self.is_outdated = grade or batch.grade, True
        self.rows.append((time, [name, phase, grade, *values.tolist()]))
        if len(batch.times) > self.most_rows:
            self._cut(batch, slice(None, None, 2))
            batch.spacing *= 2

    @staticmethod
    def _cut(batch: LiveBatch, kept: slice) -> None:
        batch.times, batch.values = batch.times[kept], batch.values[kept]
        batch.phases = batch.phases[kept]


def label_of(value: Any) -> str | None:
    """A name as a file would have it: 17.0 is 17."""
    if isinstance(value, float):
        return f"{value:.15g}" if np.isfinite(value) else None
    return None if value is None else str(value).strip()
