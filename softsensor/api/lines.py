"""The table that `predict` returns, with a line for each row of the input."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from softsensor.data.clock import format_time, to_pandas
from softsensor.data.record import Lab
from softsensor.io.for_prediction import NewData
from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.predictions import Predictions, Status

_LISTED = 20  # results that were set aside, in the note; `attrs["set_aside"]` has them all


def lines_of(said: Predictions, new: NewData, grid: Grid, columns: Sequence[str]) -> pd.DataFrame:
    """`said` is for `new.readings`, which has each time once, and may lack some input rows.

    A row that it lacks, such as one with a lab result alone, gets the prediction that stood at
    its time. If none stood, its line is empty.
    """
    times, row_times, lab = new.readings.times, new.row_times, new.lab
    table = said.table(new.readings, lab, columns)
    notes = list(new.notes)
    if not np.array_equal(times, row_times):
        rows = times.searchsorted(row_times, "right") - 1
        stands = rows >= 0
        stands[stands] = row_times[stands] - times[rows[stands]] <= max(grid.gap, grid.step)
        table = table.reindex(np.where(stands, rows, -1)).reset_index(drop=True)
        table = table.fillna({"status": Status.input_missing.name, "blame": ""})
        table[table.columns[0]] = to_pandas(row_times, new.readings.clock)
        table["measured"] = _measured(lab, row_times)
        if empty := int((~stands).sum()):
            notes.append(f"Rows with no readings near their time, left empty: {empty:,}.")
    aside = lab[np.unique(said.set_aside)]
    sampled = [format_time(time, new.readings.clock) for time in aside.sampled]
    if len(aside):
        pairs = zip(aside.values[:_LISTED], sampled, strict=False)
        listed = "; ".join(f"{value:.10g} sampled at {time}" for value, time in pairs)
        notes.append(
            f"Lab results set aside, since the readings cannot explain them: {len(aside):,} "
            f"({listed}{'; ...' * (len(aside) > _LISTED)}). Check them against the lab's records."
        )
    table.attrs["notes"] = tuple(notes)
    table.attrs["set_aside"] = dict(zip(sampled, aside.values.tolist(), strict=True))
    return table


def _measured(lab: Lab, row_times: np.ndarray) -> np.ndarray:
    """Each result stands once, on the last row up to its sample time."""
    measured = np.full(len(row_times), np.nan)
    rows = row_times.searchsorted(lab.sampled, "right") - 1
    inside = (rows >= 0) & (lab.sampled <= row_times.max(initial=np.iinfo(np.int64).min))
    measured[rows[inside]] = lab.values[inside]
    return measured
