"""Small simulated batch plants, unlike each other and the benchmark sets, to try models on."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.record import Target

Run = tuple[np.ndarray, list[float], float]  # readings, initial conditions, quality
Plant = Callable[[np.random.Generator], Run]


def simulate(plant: Plant, count: int, seed: int = 0) -> BatchSet:
    random = np.random.default_rng(seed)
    batches = []
    for number in range(count):
        values, conditions, quality = plant(random)
        times = np.arange(len(values), dtype=float)
        batches.append(Batch(f"{seed}-{number}", times, values, np.array(conditions), quality))
    tags = tuple(f"tag{index}" for index in range(values.shape[1]))
    names = tuple(f"condition{index}" for index in range(len(conditions)))
    return BatchSet(tuple(batches), tags, names, Target("quality"), simulated=True)


def _wander(random: np.random.Generator, steps: int, memory: float, *shape: int) -> np.ndarray:
    """Autocorrelated noise of unit variance, along the first axis."""
    keep = np.exp(-1 / memory)
    shocks = random.normal(size=(steps, *shape))
    shocks[1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)


def _reaction(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fed reactor whose catalyst wanders and is now and then poisoned: readings, rate, stock."""
    steps = 150
    feed = 1 + 0.01 * _wander(random, steps, 3)
    activity = 0.08 * (1 + 0.04 * _wander(random, steps, 40))
    if random.random() < 0.04:
        activity[random.integers(steps // 2) :] *= 0.8
    stock = np.full(steps, 5 + 0.1 * random.normal())
    for step in range(1, steps):
        stock[step] = stock[step - 1] * (1 - activity[step - 1]) + feed[step - 1]
    rate = activity * stock
    jacket = lfilter([0.3], [1, -0.7], rate)
    conversion = np.cumsum(rate) / (stock[0] + np.cumsum(feed))
    true = np.column_stack([feed, rate, jacket, conversion, stock, np.ones((steps, 3))])
    noise = np.array([0.002, 0.02, 0.005, 0.002, 0.3, 1, 1, 1])
    return true + noise * random.normal(size=true.shape), rate, stock


def reactor_yield(random: np.random.Generator) -> Run:
    """Almost free of noise, and a sum over the whole batch."""
    values, rate, _ = _reaction(random)
    return values, [], float(rate.sum() + 0.02 * random.normal())


def reactor_side_product(random: np.random.Generator) -> Run:
    """Builds up late in the batch."""
    values, rate, stock = _reaction(random)
    side = np.mean(np.cumsum(rate) ** 2 * rate / stock)
    return values, [], float(side + 2 * random.normal())


def fermenter(random: np.random.Generator) -> Run:
    """Uneven lengths, an inoculum, and a titre that peaks at the right temperature and pH."""
    steps = int(120 * random.lognormal(0, 0.12))
    temperature, ph = random.normal(size=(2, 1)) + 0.3 * _wander(random, steps, 15, 2).T
    inoculum = random.lognormal(0, 0.2)
    growth = 0.06 * (1 + 0.08 * temperature)
    biomass = 1 / (1 + 30 / inoculum * np.exp(-np.cumsum(growth)))
    titre = np.sum(biomass * np.exp(-0.15 * (temperature - 0.3) ** 2 - 0.15 * ph**2))
    true = np.column_stack([temperature, ph, 10 * biomass, 600 * growth * biomass * (1 - biomass)])
    values = np.hstack([true, _wander(random, steps, 60, 4)])
    values += 0.2 * random.normal(size=values.shape)
    return values, [inoculum * random.lognormal(0, 0.05)], float(titre + 2 * random.normal())


def dryer(random: np.random.Generator) -> Run:
    """A weak cause spread over many tags, a noisy lab, upsets, gaps and missing conditions."""
    steps, tags = 100, 12
    mixing = np.random.default_rng(0).normal(size=(2, 6, tags))
    causes = random.standard_t(5, size=6)
    progress = np.linspace(0, 1, steps)[:, None]
    values = causes @ mixing[0] * progress + causes @ mixing[1] * np.sin(4 * progress)
    values += 1.5 * _wander(random, steps, 20, tags)
    if random.random() < 0.15:
        start = random.integers(steps - 10)
        values[start : start + 10, random.integers(tags)] += random.choice([-25, 25, np.nan])
    conditions = random.normal(size=8) + 0.5 * causes[2]
    quality = 10 + 0.4 * causes[0] - 0.3 * causes[1] + 0.2 * conditions[0] + random.normal()
    conditions[: 8 * (random.random() < 0.2)] = np.nan
    return values, list(conditions), float(quality)


def crystalliser(random: np.random.Generator) -> Run:
    """Three short moments matter, on three of 15 tags."""
    values = _wander(random, 160, 25, 15)
    size = values[20:35, 0].mean() - 0.7 * values[70:110, 1].mean() + 0.7 * values[-8:, 2].mean()
    values += np.linspace(20, 0, 160)[:, None] + 0.3 * random.normal(size=values.shape)
    return values, [], float(10 + size + 0.35 * random.normal())


def unrelated(random: np.random.Generator) -> Run:
    """The readings say nothing of the quality."""
    return _wander(random, 80, 30, 10), [], float(10 + random.normal())


PLANTS: dict[str, Plant] = {
    plant.__name__: plant
    for plant in (reactor_yield, reactor_side_product, fermenter, dryer, crystalliser, unrelated)
}
