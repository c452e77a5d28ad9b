"""What `explain` costs and how near it comes to the truth, and what `ahead` gains.

The plant is simulated. Four tags act on the quality after a dead time of 30 minutes.
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd

import softsensor
from scripts.live.plants import lag, wander

TRAINED, TIMED, SCORED = 4000, 100_000, 4000  # rows, one every five minutes
STEP, DEAD_TIME, LAB_EVERY = pd.Timedelta("5min"), 6, 12
HORIZONS = (3, 6, 12)  # rows


def plant(tags: int, seed: int) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The readings, the quality as the lab would find it on each row, and the true effects."""
    random = np.random.default_rng(seed)
    x = wander(random, TRAINED + TIMED, tags, 30)
    a, b, c, d = lag(x[:, :4], 3, DEAD_TIME).T
    times = pd.date_range("2025-01-01", periods=len(x), freq=STEP, name="time")
    names = [f"T{number}" for number in range(tags)]
    readings = pd.DataFrame(50 + x + 0.05 * random.normal(size=x.shape), times, names)
    effects = np.column_stack([a + 0.2 * a * c, -0.7 * b, 0.2 * a * c, 0.5 * np.tanh(2 * d)])
    drift = 0.15 * wander(random, len(x), 1, 500)[:, 0]
    quality = 10 + effects.sum(axis=1) + drift + 0.05 * random.normal(size=len(x))
    true = pd.DataFrame(effects, columns=names[:4]).reindex(columns=names, fill_value=0.0)
    return readings, pd.Series(quality, times, name="quality"), true


def seconds(sensor: softsensor.Sensor, readings: pd.DataFrame, **keys: Any) -> float:
    sensor.predict(readings[:10], **keys)
    started = time.process_time()
    sensor.predict(readings, **keys)
    return time.process_time() - started


def rms(errors: np.ndarray | pd.Series) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tags", type=int, nargs="+", default=[10, 40])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for tags in arguments.tags:
        readings, quality, true = plant(tags, arguments.seed)
        lab = quality[:TRAINED:LAB_EVERY]
        sensor = softsensor.fit(readings[:TRAINED], lab, lab_delay="1h", score=False)
        plain = seconds(sensor, readings[TRAINED:])
        print(f"{tags} tags: {TIMED:,} rows take {plain:.2f} s")
        for key, value in {"explain": True, "ahead": "30min"}.items():
            print(f"  {key}: {seconds(sensor, readings[TRAINED:], **{key: value}) / plain:.1f}x")

        scored = slice(TRAINED, TRAINED + SCORED)
        new, later = readings[scored], quality[scored][::LAB_EVERY]
        found = sensor.predict(new, later, explain=True).filter(like="effect:").to_numpy()
        errors = (found - true[scored].to_numpy()).std(axis=0)
        print(f"  the effects' true spreads: {true[scored].std()[:4].round(2).tolist()}")
        print(f"  their errors' spreads: {errors[:4].round(2)}; idle tags', {errors[4:].max():.2f}")
        for rows in HORIZONS:
            said = sensor.predict(new, later, ahead=rows * STEP)
            then = quality.shift(-rows)[scored].to_numpy()
            inside = np.mean((said["ahead_lower"] <= then) & (then <= said["ahead_upper"]))
            print(
                f"  {5 * rows} min later: RMSE of prediction {rms(said['prediction'] - then):.3f}, "
                f"of ahead {rms(said['ahead'] - then):.3f}, whose interval covers {inside:.0%}"
            )


if __name__ == "__main__":
    main()
