"""A simulated diesel hydrotreater, with a quick test of its product and two slow ones.

No tag measures how heavy the feed is. That moves the density, which is tested every two hours, and
the cetane number, which is tested twice a day. The water content has nothing to do with either.
"""

import numpy as np
import pandas as pd

STEP = 15  # minutes between readings
# Quality: its unit, the rows between samples, and the minutes until a result is reported.
TESTS = {"Density": ("kg/m3", 8, 30), "Cetane": ("", 48, 360), "Water": ("ppm", 32, 120)}


def hydrotreater(rows: int = 6000, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The readings, and a long lab table with the times of sampling and reporting."""
    from scipy.signal import lfilter

    random = np.random.default_rng(seed)

    def lagged(values: np.ndarray, hours: float) -> np.ndarray:
        keep = np.exp(-STEP / 60 / hours)
        return lfilter([1 - keep], [1, -keep], values)

    def wander(hours: float) -> np.ndarray:
        values = lagged(random.normal(size=rows + 1000), hours)[1000:]
        return (values - values.mean()) / values.std()

    feed, heat, pressure, hydrogen, steam, heaviness = map(wander, (12, 10, 20, 6, 8, 14))
    severity = lagged(heat - 0.6 * feed + 0.4 * pressure + 0.3 * hydrogen, 1.5)
    times = pd.date_range("2025-02-03", periods=rows, freq=f"{STEP}min")
    exact = {  # its mean, its spread, and its course
        "feed_flow": (180, 9, feed),
        "reactor_temperature": (345, 4, heat),
        "reactor_pressure": (62, 1.5, pressure),
        "hydrogen_flow": (48, 3, hydrogen),
        "stripping_steam": (2.4, 0.2, steam),
    }
    readings = {
        tag: (mean + spread * (course + 0.05 * random.normal(size=rows))).round(3)
        for tag, (mean, spread, course) in exact.items()
    }
    qualities = {  # its true value, and the test's own error
        "Density": (838 - 1.5 * severity + 2.5 * heaviness, 0.2),
        "Cetane": (52 + 1.6 * np.tanh(severity / 1.5) - 1.1 * heaviness, 0.25),
        "Water": (90 * np.exp(-0.25 * lagged(steam, 1)), 4.0),
    }
    tables = []
    for name, (unit, every, delay) in TESTS.items():
        values, error = qualities[name]
        sampled = times[::every]
        results = (values[::every] + error * random.normal(size=len(sampled))).round(2)
        reported = sampled + pd.Timedelta(minutes=delay)
        lines = {"Sampled": sampled, "Reported": reported, "Analysis": name, "Result": results}
        tables.append(pd.DataFrame(lines | {"Unit": unit}))
    lab = pd.concat(tables).sort_values("Sampled", kind="stable", ignore_index=True)
    return pd.DataFrame({"Time": times} | readings), lab
