"""Simulated plants that are unlike the public data sets, and unlike each other."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from softsensor.data.clock import HOUR, SECOND
from softsensor.data.record import Clock, Lab, Readings, Record, Target

Random = np.random.Generator


def lag(x: np.ndarray, time: float, dead_time: int = 0) -> np.ndarray:
    """A first-order response with a dead time, both in rows."""
    pole = np.exp(-1 / time)
    return np.roll(lfilter([1 - pole], [1, -pole], x, axis=0), dead_time, axis=0)


def wander(random: Random, rows: int, tags: int, time: float, common: float = 0.3) -> np.ndarray:
    """Standardised disturbances with this time constant, of which a share is common."""
    own, shared = random.normal(size=(rows, tags)), random.normal(size=(rows, 3))
    mixed = shared @ random.normal(size=(3, tags)) / np.sqrt(3)
    x = lag(np.sqrt(1 - common) * own + np.sqrt(common) * mixed, time)
    return (x - x.mean(axis=0)) / x.std(axis=0)


def plant(
    random: Random,
    x: np.ndarray,
    quality: np.ndarray,
    every: int,
    noise: float,
    drift: float = 0.15,
    step: int = 0,
    delay: int = 4,
) -> Record:
    """`noise` and `drift` are shares of the quality's spread. No `step` means no times."""
    rows, clock, step = len(x), Clock(dated=step > 0), step or 1
    times = np.arange(rows) * step + clock.dated * 1_700_006_400 * SECOND
    quality = quality / quality.std() + drift * wander(random, rows, 1, rows / 8)[:, 0]
    sampled = np.arange(min(every, rows // 50), rows, every)
    values = 20 + quality[sampled] + noise * random.normal(size=len(sampled))
    tags = tuple(f"tag{index}" for index in range(x.shape[1]))
    return Record(
        readings=Readings(times, x + 0.05 * random.normal(size=x.shape), tags, clock),
        lab=Lab(times[sampled], times[sampled] + delay * step, values),
        target=Target("quality"),
        lab_delay=delay * step,
        validation_start=int(times[rows // 2]),
        test_start=int(times[rows * 6 // 10]),
        simulated=True,
    )


def static(random: Random) -> Record:
    x = wander(random, 6000, 8, 15)
    return plant(random, x, x @ random.normal(size=8), every=24, noise=0.25)


def noisy(random: Random) -> Record:
    x = wander(random, 6000, 10, 40)
    return plant(random, x, lag(x, 2) @ random.normal(size=10), every=50, noise=1.0)


def weekly(random: Random) -> Record:
    x = wander(random, 24 * 7 * 80, 12, 100)
    quality = lag(x[:, :5], 6, 2) @ random.normal(size=5)
    return plant(random, x, quality, every=24 * 7, noise=0.4, step=HOUR, delay=24)


def dynamic(random: Random) -> Record:
    x = wander(random, 8000, 8, 12)
    responses = [
        lag(x[:, tag], random.uniform(2, 12), int(random.integers(25))) for tag in range(5)
    ]
    return plant(random, x, random.normal(size=5) @ np.array(responses), every=24, noise=0.15)


def nonlinear(random: Random) -> Record:
    x = wander(random, 8000, 6, 25)
    a, b, c, d = (lag(x[:, tag], 3, 2 * tag) for tag in range(4))
    return plant(random, x, a * b + np.sin(2 * c) + np.abs(d), every=12, noise=0.1)


def saturating(random: Random) -> Record:
    """A titration curve: a steep function of one mix of the tags."""
    x = wander(random, 8000, 8, 20)
    mix = lag(x[:, :6], 5, 3) @ random.normal(size=6)
    return plant(random, x, np.tanh(3 * mix / mix.std() - 1), every=16, noise=0.1, drift=0.1)


def switching(random: Random) -> Record:
    """Thresholds and regimes, which suit trees."""
    x = wander(random, 12_000, 8, 10)
    quality = np.where(x[:, 0] > 0, x[:, 1], 1 - x[:, 2]) + 1.5 * (x[:, 3] > 0.5)
    return plant(random, x, quality, every=6, noise=0.15)


def irrelevant(random: Random) -> Record:
    x = wander(random, 8000, 150, 20)
    quality = lag(x[:, 10], 4, 6) - 0.8 * lag(x[:, 70], 8) + 0.6 * x[:, 120]
    return plant(random, x, quality, every=30, noise=0.2)


def redundant(random: Random) -> Record:
    """Many noisy views of a few hidden causes, which suit PLS."""
    causes = wander(random, 6000, 4, 30)
    x = causes @ random.normal(size=(4, 60)) / 2 + 0.7 * wander(random, 6000, 60, 5, common=0)
    return plant(random, x, causes @ random.normal(size=4), every=40, noise=0.3)


def fast(random: Random) -> Record:
    """Readings every 10 s, a dead time of 90 minutes, and a result every 4 hours."""
    x = wander(random, 8640 * 40, 5, 360)
    quality = lag(x[:, 0], 120, 540) - 0.6 * lag(x[:, 1], 240, 180)
    return plant(random, x, quality, every=1440, noise=0.15, step=10 * SECOND, delay=360)


PLANTS: dict[str, Callable[[Random], Record]] = {
    make.__name__: make
    for make in (
        *(static, noisy, weekly, redundant, irrelevant),
        *(dynamic, fast, nonlinear, saturating, switching),
    )
}
