"""A small plant, with the changes that a check must name."""

import numpy as np
import pandas as pd

import softsensor
from scripts.live.plants import wander

ROWS, TRAINED, CHANGE, EVERY = 3600, 1800, 2280, 12
TIMES = pd.date_range("2025-01-01", periods=ROWS, freq="h", name="time")
TAGS = ["feed", "heat", "level", "air"]


def plant(change="", rows=slice(TRAINED, None), seed=0):
    random = np.random.default_rng(seed)
    x, since = wander(random, ROWS, 4, 8), np.arange(ROWS) >= CHANGE
    x[:, 0] += 4 * since * (change == "operating_region")
    gain = 1 - 2 * since * (change == "plant_change")
    quality = 20 + x[:, 0].clip(-3, 3) + 0.8 * gain * x[:, 1] + 0.2 * random.normal(size=ROWS)
    quality += since * (change == "lab_shift")
    x[:, 1] += 2 * since * (change == "tag_offset")
    x[:, 1] -= 3 * since.cumsum() / since.sum() * (change == "tag_drift")
    if change == "tag_failure":
        x[since, 1] = x[CHANGE, 1]
    process = pd.DataFrame(50 + x, TIMES, TAGS)[rows]
    return process, pd.Series(quality, TIMES, name="C4")[rows][::EVERY]


def train(folder, process, lab, model="ridge", **keys):
    runs = softsensor.sweep(process, lab, model=model, out=folder, workers=1, **keys)
    assert runs["status"].iloc[0] == "ok"
    return folder / runs["run"].iloc[0]


def batches(count, shifted_from=None, offset=0.0):
    """The quality follows a batch's warmth, until the plant turns that round."""
    random, trends, results = np.random.default_rng(0), [], []
    for number in range(count):
        progress, warmth = np.linspace(0, 1, 20), random.normal()
        is_new = shifted_from is not None and number >= shifted_from
        heat = 50 + 20 * progress + 2 * warmth + offset * is_new
        frame = pd.DataFrame({"heat": heat, "jacket": 60 + 2 * warmth + progress})
        trends.append((frame + 0.1 * random.normal(size=(20, 2))).assign(Batch=f"=B{number}"))
        gain = -5 if is_new and not offset else 5
        results.append({"Batch": f"=B{number}", "Q": 100 + gain * warmth + random.normal() / 2})
    return pd.concat(trends, ignore_index=True), pd.DataFrame(results)


def fermentations(count, shifted_from=None):
    """The product follows the feed and the age, and is sampled five times in each batch."""
    random, trends = np.random.default_rng(0), []
    for number in range(count):
        ages, feed = np.arange(30.0), random.uniform(1, 2) + 0.1 * random.normal(size=30)
        gain = -2 if shifted_from is not None and number >= shifted_from else 2
        product = 10 + 0.2 * ages + gain * (feed - 1.5) + 0.05 * random.normal(size=30)
        start = pd.Timestamp("2025-01-01") + pd.Timedelta(days=2 * number)
        columns = {"Time": start + pd.to_timedelta(ages, "h"), "Batch": f"F{number}", "feed": feed}
        columns |= {"air": random.normal(size=30), "P": np.where(ages % 6 == 3, product, np.nan)}
        trends.append(pd.DataFrame(columns))
    return pd.concat(trends, ignore_index=True)
