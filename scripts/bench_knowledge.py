"""What knowledge does to a sensor, on a simulated dryer under closed-loop control.

    python scripts/bench_knowledge.py [--seeds 3] [--models auto ridge formula]

More steam dries the product. A controller adds steam when the product is wet, so in the record
the two rise together, and a sensor that learns from the data alone gets the sign wrong.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import softsensor
from softsensor.api.sensor import Sensor

STEAM_GAIN = -1.0  # % of moisture for each t/h
DEAD_ROWS, LAG_ROWS = 6, 3  # of the dryer, in rows of 10 minutes
CONTROLLER_GAIN = 0.6  # t/h for each % that a gauge shows, which the historian does not log
KNOWLEDGE: dict[str, dict[str, Any]] = {
    "data alone": {},
    "negative=steam": {"negative": "steam"},
    "and dead_time.steam=40min..80min": {
        "negative": "steam",
        "dead_time": {"steam": "40min..80min"},
    },
}


def dryer(seed: int = 0, rows: int = 4000) -> tuple[pd.DataFrame, pd.Series]:
    """The readings, and the lab's moisture once an hour. The feed's wetness is not measured."""
    random = np.random.default_rng(seed)

    def wander(spread: float, time: float) -> np.ndarray:
        keep = np.exp(-1 / time)
        return lfilter([spread * np.sqrt(1 - keep**2)], [1, -keep], random.normal(size=rows))

    feed, wetness, trim, air = wander(2, 40), wander(1, 150), wander(0.1, 12), wander(4, 100)
    steam, moisture, effect = np.zeros(rows), np.zeros(rows), 0.0
    for row in range(DEAD_ROWS, rows):
        cause = STEAM_GAIN * steam[row - DEAD_ROWS] + 0.25 * feed[row - DEAD_ROWS]
        effect += (cause - effect) / LAG_ROWS
        moisture[row] = effect + wetness[row]
        steam[row] = CONTROLLER_GAIN * (moisture[row] + 0.05 * random.normal()) + trim[row]
    times = pd.date_range("2024-03-01", periods=rows, freq="10min", name="time")
    readings = pd.DataFrame({"steam": 6 + steam, "feed": 30 + feed, "air": 15 + air}, times)
    results = 8 + moisture + 0.05 * random.normal(size=rows)
    return readings.round(3), pd.Series(results, times, name="moisture")[::6].round(3)


def gain(sensor: Sensor, readings: pd.DataFrame, tag: str, rise: float = 0.2) -> float:
    """What a lasting rise of the tag does to the predictions for these rows, for each unit."""
    before, after = (
        sensor.predict(rows)["prediction"]
        for rows in (readings, readings.assign(**{tag: readings[tag] + rise}))
    )
    return float((after - before).iloc[len(readings) // 2 :].mean() / rise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=["auto", "ridge", "formula"])
    arguments, lines = parser.parse_args(), []
    for seed in range(arguments.seeds):
        readings, lab = dryer(seed)
        past, new = readings[:3000], readings[3000:]
        for model in arguments.models:
            for name, keys in KNOWLEDGE.items():
                known = lab[: past.index[-1]]
                sensor = softsensor.fit(
                    past, known, model=model, lab_delay="1h", score=False, **keys
                )
                said = sensor.predict(new, lab[new.index[0] :]).dropna(subset="measured")
                error = np.sqrt(np.mean((said["measured"] - said["prediction"]) ** 2))
                inside = said["measured"].between(said["lower"], said["upper"]).mean()
                lines.append((model, name, gain(sensor, new, "steam"), error, inside))
    table = pd.DataFrame(lines, columns=["model", "knowledge", "gain", "RMSE", "coverage"])
    summary = {"gain": ["mean", "min", "max"], "RMSE": "mean", "coverage": "mean"}
    print(f"The true gain is {STEAM_GAIN:+g}.")
    print(table.groupby(["model", "knowledge"], sort=False).agg(summary).round(3).to_string())


if __name__ == "__main__":
    main()
