"""A batch sensor, of final results or of trajectories, with the batches since its training."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data import names
from softsensor.data.clock import to_pandas
from softsensor.data.options import DataOptions
from softsensor.data.record import Lab
from softsensor.errors import SoftSensorError
from softsensor.evaluation.replay import newest_known
from softsensor.experiments.upkeep.replay import Change, Replay, Scatter, fewer_old, last_result
from softsensor.sensor.trajectory.sensor import signature

EARLIER, LATEST = "earlier", "latest"  # the campaigns that a successor trains and is scored on


@dataclass(eq=False)
class BatchesReplay(Replay):
    """The batches that the sensor was trained on are left out, whatever the files hold."""

    core: Any
    given: Any  # a `BatchSet` or a `TrajectorySet`
    notes: tuple[str, ...] = ()

    def _leave_out(self, seen: np.ndarray) -> None:
        batches, self.seen = self.given.batches, seen
        self.batches = tuple(batches[at] for at in np.flatnonzero(~seen))
        if not self.batches:
            raise SoftSensorError("The sensor was trained on all these batches. Give later ones.")
        if seen.any():
            self.notes += (f"Batches that the sensor was trained on, not scored: {seen.sum():,}.",)

    def cases(self) -> np.ndarray:
        ended = self.lines.get("progress", 1) == 1  # the mean of a part is unlike that of a whole
        return np.where(np.reshape(ended, (-1, 1)), _means(self.batches), np.nan)

    def training_cases(self) -> np.ndarray:
        return _means(self.trained_on.batches) if self.trained_on else self.cases()[:0]

    def name(self, case: int) -> str:
        return f"batch {self.batches[case].name}"

    def scatter(self, rmse: float) -> Scatter:
        """With no lab results to lean on, the sensor's own spread says what it expects."""
        lines = self.predict(np.zeros(len(self.lines), bool))
        spreads = lines["std"][self.results.index]
        return Scatter(max(rmse, float(spreads.quantile(0.25))), np.empty(0))

    def uncorrected(self, tag: int = 0, offsets: np.ndarray | None = None) -> np.ndarray:
        batches = self.batches
        if offsets is not None:
            shifts = np.outer(offsets, np.arange(len(self.core.tags)) == tag)
            pairs = zip(batches, shifts, strict=True)
            batches = tuple(replace(one, values=one.values - shift) for one, shift in pairs)
        return self._lines(tuple(map(self._without_results, batches)))["prediction"].to_numpy()

    def joined(self, held: int, change: Change | None) -> Any:
        again = self._unlearnt() & {one.name for one in self._ended()}
        batches = [one for one in self.trained_on.batches if one.name not in again]
        count = len(batches)
        batches += self._ended()
        places = np.arange(len(batches)) - count
        kept = np.ones(len(batches), bool)
        if change and change.moves_results:
            old = count + change.case
            batches[:old] = [self._moved(one, change) for one in batches[:old]]
        elif change:
            has = np.array([self._has_results(one) for one in batches])
            kept[has] = fewer_old(places[has] < change.case, places[has] < held)
        campaigns = np.where(places < held, EARLIER, LATEST).tolist()
        batches = [replace(one, campaign=own) for one, own in zip(batches, campaigns, strict=True)]
        return replace(self.trained_on, batches=tuple(batches[at] for at in np.flatnonzero(kept)))

    def described(self, options: DataOptions) -> Any:
        given = self.given
        if 2 * self.seen.sum() < len(getattr(self.core, "in_sample", ())) or not self.seen.any():
            return None
        old = replace(given, batches=tuple(given.batches[at] for at in np.flatnonzero(self.seen)))
        if options.indicator is None:
            return old
        place = names.require("indicator", options.indicator, given.tags)
        return replace(old, indicator=given.tags[place])

    def _ended(self) -> tuple[Any, ...]:
        return self.batches

    def _unlearnt(self) -> set[str]:
        """The training batches that taught no result, and so count as new if they come again."""
        return {one.name for one in self.trained_on.batches if not self._has_results(one)}

    @abstractmethod
    def _lines(self, batches: tuple[Any, ...]) -> pd.DataFrame: ...

    @abstractmethod
    def _without_results(self, batch: Any) -> Any: ...

    @abstractmethod
    def _moved(self, batch: Any, change: Change) -> Any: ...

    @abstractmethod
    def _has_results(self, batch: Any) -> bool: ...


class FinalReplay(BatchesReplay):
    def __init__(self, core: Any, given: Any, notes: tuple[str, ...] = ()) -> None:
        super().__init__(core, given.with_inputs(core.tags, core.conditions), notes)
        lines = self._lines(self.given.batches)
        self._leave_out((lines["status"] == "in_sample").to_numpy())
        if not self.seen.any():
            self.lines = lines

    def predict(self, fed: np.ndarray | None = None) -> pd.DataFrame:
        if fed is None:
            return self._lines(self.batches)
        pairs = zip(self.batches, fed, strict=True)
        lines = self._lines(tuple(one if own else self._without_results(one) for one, own in pairs))
        return lines.assign(measured=self.lines["measured"])

    def context(self) -> pd.DataFrame:
        batches, dated = self.batches, self.given.dated
        ends = np.array([one.end for one in batches]) if dated else np.arange(len(batches))
        results, last = np.array([one.quality for one in batches]), np.full(len(batches), np.nan)
        grades = np.array([one.grade for one in batches])
        ticks, delay = (ends * 1000).astype(np.int64), int(1000 * (self.given.lab_delay or 0))
        for own in (grades == grade for grade in np.unique(grades)):
            known = np.flatnonzero(own & np.isfinite(results))
            if len(known := known[np.argsort(ends[known], kind="stable")]):
                lab = Lab(ticks[known], ticks[known] + delay, results[known])
                last[own] = last_result(lab, ticks[own], newest_known(lab, ticks[own]))
        times = pd.to_datetime(ends, unit="s") if dated else pd.NaT
        case = np.arange(len(batches))
        return pd.DataFrame({"case": case, "duration": 1, "time": times, "last_lab": last})

    def _ended(self) -> tuple[Any, ...]:
        """Without the running batches at the end, which would teach a wrong course."""
        ended = np.flatnonzero(self.lines["progress"] == 1)
        return self.batches[: ended.max(initial=-1) + 1]

    def _unlearnt(self) -> set[str]:
        return super()._unlearnt() | set(self.core.typos)

    def _lines(self, batches: tuple[Any, ...]) -> pd.DataFrame:
        return self.core.predict(replace(self.given, batches=batches))

    def _without_results(self, batch: Any) -> Any:
        return replace(batch, quality=np.nan)

    def _moved(self, batch: Any, change: Change) -> Any:
        return replace(batch, quality=float(change.results(batch.quality, self.core.target)))

    def _has_results(self, batch: Any) -> bool:
        return bool(np.isfinite(batch.quality))


class TrajectoryReplay(BatchesReplay):
    def __init__(self, core: Any, given: Any, notes: tuple[str, ...] = ()) -> None:
        super().__init__(replace(core, running={}), given, notes)
        trained = core.fitted.trained_on
        self._leave_out(np.array([signature(one) in trained for one in given.batches]))

    def predict(self, fed: np.ndarray | None = None) -> pd.DataFrame:
        if fed is None:
            return self._lines(self.batches)
        marks = np.split(fed, np.cumsum([len(one.times) for one in self.batches])[:-1])
        batches = []
        for one, own in zip(self.batches, marks, strict=True):
            rows = (one.times.searchsorted(one.lab.sampled, "right") - 1).clip(0)
            batches.append(replace(one, lab=one.lab[own[rows]]))
        return self._lines(tuple(batches)).assign(measured=self.lines["measured"])

    def context(self) -> pd.DataFrame:
        clock, parts = self.given.axis.clock, []
        for case, one in enumerate(self.batches):
            times, lab = one.times, one.lab
            last = last_result(lab, times, newest_known(lab, times)) if len(lab) else np.nan
            local = to_pandas(times, clock).tz_localize(None) if clock.dated else pd.NaT
            duration = np.diff(times, append=times[-1] + 1)
            columns = {"case": case, "duration": duration, "time": local, "last_lab": last}
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)

    def _lines(self, batches: tuple[Any, ...]) -> pd.DataFrame:
        core, axis = self.core, self.given.axis
        tables = [core.table(one, core.predict(one), axis) for one in batches]
        return pd.concat(tables, ignore_index=True)

    def _without_results(self, batch: Any) -> Any:
        return replace(batch, lab=batch.lab[:0])

    def _moved(self, batch: Any, change: Change) -> Any:
        values = change.results(batch.lab.values, self.core.target)
        return replace(batch, lab=replace(batch.lab, values=values))

    def _has_results(self, batch: Any) -> bool:
        return len(batch.lab) > 0


def _means(batches: tuple[Any, ...]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.array(
            [np.nansum(one.values, 0) / np.isfinite(one.values).sum(0) for one in batches]
        )
