"""A simulated binary distillation column, from the light component's balance on each stage.

Molar flows are constant along each section and the stages are at equilibrium. The reboiler is
stage 0 and the condenser is the last stage. Times are in minutes.
"""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.clock import MINUTE, parse_duration
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.errors import SoftSensorError, unknown_name

STAGES, FEED_STAGE = 16, 8
HOLDUP = np.array([25.0] + [3.0] * (STAGES - 2) + [15.0])  # kmol
STEP = 5  # between readings
START = int(np.datetime64("2025-01-06", "ns").astype(np.int64))
SETTLING = 300  # rows that are simulated and dropped
LEAST_ROWS, MOST_ROWS = 400, 2_000_000

# Tag: unit, meaning and the standard deviation of the sensor's noise.
TAGS = {
    "feed_flow": ("kmol/h", "Feed flow", 0.6),
    "feed_temperature": ("°C", "Feed temperature", 0.3),
    "reflux_flow": ("kmol/h", "Reflux flow", 1.0),
    "steam_flow": ("t/h", "Steam to the reboiler, whose surface fouls slowly", 0.03),
    "pressure": ("bar", "Column pressure", 0.02),
    "top_temperature": ("°C", "Temperature on the top tray", 0.3),
    "tray11_temperature": ("°C", "Temperature above the feed", 0.4),
    "tray5_temperature": ("°C", "Temperature below the feed; its sensor drifts", 0.4),
    "bottom_temperature": ("°C", "Reboiler temperature", 0.5),
    "ambient_temperature": ("°C", "Air temperature, which has no effect on the product", 0.2),
}


@dataclass(frozen=True)
class Operation:
    """What acts on the column, for each row. Flows are in kmol/min."""

    feed: np.ndarray
    light_in_feed: np.ndarray  # not measured
    liquid_in_feed: np.ndarray
    reflux: np.ndarray
    boilup: np.ndarray
    volatility: np.ndarray


def compositions(operation: Operation) -> np.ndarray:
    """The light component's mole fraction in the liquid, rows x stages, by implicit Euler."""
    from scipy.linalg.lapack import dgtsv

    stage = np.arange(STAGES)
    feed, reflux, boilup = (
        flow[:, None] for flow in (operation.feed, operation.reflux, operation.boilup)
    )
    liquid_feed = feed * operation.liquid_in_feed[:, None]
    down = reflux + liquid_feed * (stage[1:] <= FEED_STAGE)  # from stages 1...
    up = boilup + (feed - liquid_feed) * (stage[:-1] >= FEED_STAGE)  # from stages 0...
    liquid_out = np.hstack([down[:, :1] - boilup, down[:, :-1], up[:, -1:]])
    inertia = HOLDUP / STEP
    x, history = np.linspace(0.05, 0.95, STAGES), np.empty((len(feed), STAGES))
    for row, alpha in enumerate(operation.volatility):
        vapour = up[row] * alpha / (1 + (alpha - 1) * x[:-1])  # for each unit of x
        diagonal = inertia + liquid_out[row]
        diagonal[:-1] += vapour
        entering = inertia * x
        entering[FEED_STAGE] += operation.feed[row] * operation.light_in_feed[row]
        history[row] = x = dgtsv(-vapour, diagonal, -down[row], entering)[3]
    return history


def simulate(rows: int = 6000, seed: int = 0, lab_every: int = 24) -> Record:
    """`lab_every` counts rows of five minutes. A result is known an hour after its sample."""
    from scipy.signal import lfilter

    if not LEAST_ROWS <= rows <= MOST_ROWS or lab_every < 1:
        raise SoftSensorError(
            f"dataset.rows must be from {LEAST_ROWS} to {MOST_ROWS:,}, and dataset.lab_every "
            "1 or more."
        )
    random = np.random.default_rng(seed)
    total = rows + SETTLING

    def wander(spread: float, minutes: float) -> np.ndarray:
        keep = np.exp(-STEP / minutes)
        return lfilter([spread * np.sqrt(1 - keep**2)], [1, -keep], random.normal(size=total))

    def set_points(spread: float, minutes: float) -> np.ndarray:
        changes = np.cumsum(random.random(total) < STEP / minutes)
        levels = random.uniform(-spread, spread, changes[-1] + 1)[changes]
        return lfilter([0.3], [1, -0.7], levels)

    feed = 1 + set_points(0.12, 1200) + wander(0.015, 60)
    preheat = wander(1, 240)
    pressure = 8 + set_points(0.3, 2400) + wander(0.04, 45)
    reflux = feed * (1.9 + set_points(0.2, 900))
    liquid_in_feed = 0.92 - 0.01 * preheat
    distillate = feed * (0.495 + set_points(0.025, 500) + wander(0.008, 40))
    boilup = reflux + distillate - feed * (1 - liquid_in_feed)
    light_in_feed = 0.5 + set_points(0.02, 1500) + wander(0.01, 300)
    volatility = 1.9 - 0.08 * (pressure - 8)
    x = compositions(Operation(feed, light_in_feed, liquid_in_feed, reflux, boilup, volatility))

    temperature = 115 - 50 * x + 5 * (pressure[:, None] - 8)
    exact = [
        60 * feed,
        80 + 2 * preheat,
        60 * reflux,
        1.5 * boilup * (1 + wander(0.015, 20_000)),
        pressure,
        temperature[:, -2],
        temperature[:, 11],
        temperature[:, 5] + wander(0.8, 20_000),
        temperature[:, 0],
        10 + 5 * np.sin(2 * np.pi * np.arange(total) * STEP / 1440) + wander(3, 3000),
    ]
    noise = np.array([noise for _, _, noise in TAGS.values()])
    values = np.column_stack(exact)[SETTLING:] + noise * random.normal(size=(rows, len(TAGS)))
    times = START + np.arange(rows) * STEP * MINUTE

    # The sample point lies 30 minutes downstream, and the analysis errs by 3%.
    sampled = np.arange(0, rows, lab_every)
    quality = 100 * x[SETTLING + sampled - 6, 0] * np.exp(0.03 * random.normal(size=len(sampled)))
    delay = 60 * MINUTE
    return Record(
        readings=Readings(times, values.round(3), tuple(TAGS), Clock(dated=True)),
        lab=Lab(times[sampled], times[sampled] + delay, quality.round(3)),
        target=Target("C4", "mol %", lower=0.0, upper=100.0),
        lab_delay=delay,
        validation_start=int(times[rows * 60 // 100]),
        test_start=int(times[rows * 75 // 100]),
        units={tag: unit for tag, (unit, _, _) in TAGS.items()},
        descriptions={tag: meaning for tag, (_, meaning, _) in TAGS.items()},
        notes=("The data is simulated.",),
        simulated=True,
    )


def load(options: DataOptions, rows: int, seed: int, lab_every: int) -> Record:
    if options.target not in (None, "C4"):
        raise unknown_name("target", options.target, ["C4"])
    record = simulate(rows, seed, lab_every)
    if options.lab_delay is None:
        return record
    delay = parse_duration(options.lab_delay, record.readings.clock, row=STEP * MINUTE)
    lab = replace(record.lab, known=record.lab.sampled + delay)
    return replace(record, lab=lab, lab_delay=delay)
