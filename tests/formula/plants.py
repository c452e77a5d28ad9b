"""Simulated plants that a formula can describe."""

import subprocess

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def lagged(values, dead_time, factor):
    """The documented equation, row by row, from a steady start."""
    filtered, found = values[0], []
    for row in range(len(values)):
        filtered = factor * filtered + (1 - factor) * values[max(row - dead_time, 0)]
        found.append(filtered)
    return np.array(found)


def readings(rows, names, seed=0, start="2024-03-01", spread=1.0):
    """Independent tags that wander about 20, every 10 minutes."""
    noise = np.random.default_rng(seed).normal(size=(rows, len(names)))
    times = pd.date_range(start, periods=rows, freq="10min", name="time")
    return pd.DataFrame(20 + spread * lfilter([0.44], [1, -0.9], noise, axis=0), times, list(names))


def calculated(folder, *names):
    """The sheets `Data` of these workbooks, as LibreOffice works them out."""
    command = ["soffice", f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
    command += ["--convert-to", "xlsx", "--outdir", "done", *names]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=600)
    return [pd.read_excel(folder / "done" / name, "Data", engine="calamine") for name in names]


def results(process, quality, every=4, noise=0.05):
    quality = quality + noise * np.random.default_rng(1).normal(size=len(process))
    return pd.DataFrame({"y": np.asarray(quality)}, process.index)[::every]
