"""The simulated fermenter's runs as example files, with a folder for each."""

import pandas as pd

from softsensor.data.simulated.fermenter import LAB_DELAY, TARGETS, UNITS, simulate

_FINISHED = 12
_TIME = "%Y-%m-%d %H:%M"


def fermenter_tables() -> dict[str, pd.DataFrame]:
    """By path. The last run is only half over."""
    tables = {}
    for number in range(_FINISHED + 1):
        name, times, values, sampled, results = simulate(number, seed=0)
        now = times[-1 if number < _FINISHED else len(times) // 2]
        folder = f"runs/{name}" if number < _FINISHED else f"running/{name}"
        for file, moments, numbers, columns, known in (
            ("online", times, values, list(UNITS), times),
            ("offline", sampled, results, list(TARGETS), sampled + LAB_DELAY * (now < times[-1])),
        ):
            table = pd.DataFrame(numbers, columns=columns)
            table.insert(0, "Time", pd.to_datetime(moments).strftime(_TIME))
            tables[f"{folder}/{file}.csv"] = table[known <= now]
    return tables
