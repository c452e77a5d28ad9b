"""A simulated fed-batch fermentation, sampled as it runs, with faults in some batches.

Cells X grow on sugar S at the rate mu = mu_max S / (K + S), which heat slows. Once the first sugar
is nearly spent, a feed starts. Product is made from then on, and decays.
"""

import numpy as np

from softsensor.data import names
from softsensor.data.clock import DAY, HOUR, MINUTE
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab, Target
from softsensor.data.trajectories import TimeAxis, Trajectory, TrajectorySet
from softsensor.errors import SoftSensorError

UNITS = {
    "feed_rate": "L/h",
    "offgas_co2": "%",
    "dissolved_o2": "%",
    "stirrer": "rpm",
    "base_total": "L",
    "temperature": "°C",
    "ph": "",
    "weight": "kg",
}
TARGETS = ("Biomass", "Titre", "Sugar")  # all in g/L
FAULTS = ("pump_stops", "cooling_fails", "cells_weaken", "co2_drifts", "co2_lost")
STEP, LAB_DELAY = 15 * MINUTE, 2 * HOUR

_FIRST_START = np.datetime64("2025-02-03T07:00", "ns").astype(np.int64)
_SUBSTEPS = 10
_FEED_SUGAR, _HALF_RATE = 450.0, 0.8  # g/L
_NOISE = np.array([0.01, 0.03, 1.0, 6.0, 0.005, 0.05, 0.01, 0.15])  # of each tag
_LAB_SHARE, _LAB_FLOOR = 0.025, np.array([0.08, 0.02, 0.08])


def fermenter(options: DataOptions, batches: int = 20, seed: int = 0) -> TrajectorySet:
    """Every fourth batch has a fault, from the middle of its run."""
    if batches < 3 or seed < 0:
        raise SoftSensorError("dataset.batches must be 3 or more, and dataset.seed 0 or more.")
    column = names.require("target", options.target or TARGETS[0], TARGETS)
    runs = []
    for number in range(batches):
        name, times, values, sampled, results = simulate(number, seed)
        lab = Lab(sampled, sampled + LAB_DELAY, results[:, column])
        runs.append(Trajectory(name, times, values, lab))
    return TrajectorySet(
        tuple(runs),
        tuple(UNITS),
        Target(TARGETS[column], "g/L"),
        TimeAxis(Clock(True), timed=True),
        LAB_DELAY,
        units=dict(UNITS),
        simulated=True,
    )


def fault_of(number: int) -> str:
    return FAULTS[number // 4 % len(FAULTS)] if number % 4 == 3 else ""


def simulate(number: int, seed: int) -> tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A batch's name, times, readings (rows x tags), sample times and results (samples x 3)."""
    random = np.random.default_rng([seed, number])
    rows = round(random.uniform(44, 56) * HOUR / STEP)
    fault, onset = fault_of(number), round(random.uniform(0.4, 0.6) * rows)
    values, truth = _run(random, rows, fault, onset)
    values += _NOISE * random.normal(size=values.shape) * (values > 0)
    values[:, 1] *= random.normal(1, 0.03)  # the analyser is calibrated for each batch
    if fault == "co2_drifts":
        values[onset:, 1] *= np.linspace(1, 1.5, rows - onset)
    if fault == "co2_lost":
        values[onset : onset + 40, 1] = np.nan
    times = _FIRST_START + number * 4 * DAY + STEP * np.arange(rows)
    drawn = np.cumsum(np.r_[1, random.integers(10, 23, rows)])
    drawn = drawn[drawn < rows]
    errors = np.hypot(_LAB_SHARE * truth[drawn], _LAB_FLOOR) * random.normal(size=(len(drawn), 3))
    results = (truth[drawn] + errors).clip(0).round(2)
    return f"F{101 + number}", times, values.round(3), times[drawn], results


def _run(
    random: np.random.Generator, rows: int, fault: str, onset: int
) -> tuple[np.ndarray, np.ndarray]:
    """The true readings, and the true biomass, titre and sugar, on each row."""
    usual = np.array([0.2, 0.45, 0.012, 0.55, 30.0])
    spreads = np.array([0.08, 0.05, 0.15, 0.15, 0.015])
    most_rate, cell_yield, making, feed_level, set_point = random.normal(usual, usual * spreads)
    volume, base, fed_hours, hours = 100.0, 0.0, 0.0, STEP / HOUR / _SUBSTEPS
    cells, sugar, product = volume * random.uniform(0.6, 1.4), volume * random.normal(20, 1.5), 0.0
    values, truth = np.zeros((rows, len(UNITS))), np.zeros((rows, len(TARGETS)))
    for row in range(rows):
        since = (row - onset) * STEP / HOUR
        stopped = fault == "pump_stops" and 0 <= since < 7
        heat = 6 * min(since / 2, 1) if fault == "cooling_fails" and 0 <= since < 10 else 0.0
        vigour = np.exp(-max(since, 0) / 40) if fault == "cells_weaken" else 1.0
        warmth = np.exp(-(((set_point + heat - 30) / 5) ** 2))
        for _ in range(_SUBSTEPS):
            fed_hours += hours * (fed_hours > 0 or sugar < 2 * volume)
            feed = feed_level * min(0.5 + fed_hours / 30, 1.2) * (fed_hours > 0 and not stopped)
            rate = most_rate * warmth * sugar / (_HALF_RATE * volume + sugar)
            eaten = min((rate / cell_yield + 0.02) * cells, sugar / hours)
            grown = vigour * cell_yield * (eaten - 0.02 * cells) - 0.004 * heat * cells
            made = vigour * warmth * making * cells * (fed_hours > 0)
            cells, sugar = cells + grown * hours, sugar + (feed * _FEED_SUGAR - eaten) * hours
            product += (made - 0.005 * product) * hours
            volume, base = volume + feed * hours, base + max(grown, 0) * hours / 1500
        breath = (eaten - 0.8 * grown) / 60
        oxygen, stirrer = max(95 - 45 * breath, 30), 400 + 170 * max(breath - 1.4, 0)
        acidity, weight = 5.5 - 0.0002 * grown, volume + base
        values[row] = feed, 0.04 + breath, oxygen, stirrer, base, set_point + heat, acidity, weight
        truth[row] = cells / volume, product / volume, sugar / volume
    return values, truth
