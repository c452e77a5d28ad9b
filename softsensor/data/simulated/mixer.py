"""A simulated batch mixer whose final viscosity is settled in one early phase.

Every sensor follows its recipe with a first-order lag, strays from it by chance in each phase,
and is noisy. Three causes act while the surfactant is milled in: temperature, shear and dose.
Only they reach the viscosity, and only eight of the 28 sensors see them.
"""

from typing import NamedTuple

import numpy as np

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.options import DataOptions
from softsensor.data.record import Target
from softsensor.errors import unknown_name

TARGET = Target("viscosity", "mPa s", lower=0.0)
LAB_NOISE = 0.1  # relative
PHASES = {  # usual seconds
    "charge": 900,
    "premix": 1100,
    "emulsify": 700,
    "heat": 1200,
    "hold": 1300,
    "cool": 1300,
    "discharge": 500,
}
CRITICAL_PHASE = "emulsify"


class Sensor(NamedTuple):
    unit: str
    recipe: tuple[float, ...]  # its level in each phase
    spread: float  # between batches
    lag: float  # seconds
    causes: tuple[float, float, float] = (0, 0, 0)  # spreads per unit of temperature, shear, dose
    season: float = 0.0  # spreads per unit of warm weather


_WARM = (25, 35, 45, 70, 72, 35, 30)
SENSORS = {
    "vessel_temperature": Sensor("°C", _WARM, 1.0, 60, (2.5, 0, 0)),
    "recycle_temperature": Sensor("°C", _WARM, 1.0, 40, (2.5, 0.3, 0)),
    "mill_temperature": Sensor("°C", (24, 36, 49, 70, 71, 36, 30), 1.0, 30, (2.2, 0.6, 0)),
    "mill_speed": Sensor("rpm", (300, 900, 2800, 600, 600, 600, 300), 30, 8, (0, 2.5, 0)),
    "mill_pressure": Sensor("bar", (1, 1.8, 4.2, 1.6, 1.5, 2, 1.2), 0.08, 8, (-0.5, 2.2, 0)),
    "mill_power": Sensor("kW", (2, 8, 31, 6, 6, 7, 2), 0.5, 8, (-0.3, 2.2, 0.3)),
    "surfactant_flow": Sensor("kg/h", (40, 40, 900, 40, 40, 40, 40), 10, 10, (0, 0, 2.5)),
    "surfactant_pressure": Sensor("bar", (1, 1, 3.1, 1, 1, 1, 1), 0.05, 10, (0, 0.3, 2.3)),
    "water_flow": Sensor("kg/h", (6000, 800, 200, 200, 200, 200, 200), 40, 10),
    "water_temperature": Sensor("°C", (18,) * 7, 0.8, 90, season=1.0),
    "water_pressure": Sensor("bar", (3.2, 3.9, 4, 4, 4, 4, 4), 0.1, 10),
    "oil_flow": Sensor("kg/h", (60, 1500, 60, 60, 60, 60, 60), 15, 10),
    "oil_temperature": Sensor("°C", (40, 44, 42, 40, 39, 38, 37), 1.0, 120, season=0.5),
    "oil_pressure": Sensor("bar", (1, 2.6, 1, 1, 1, 1, 1), 0.05, 10),
    "steam_flow": Sensor("kg/h", (30, 150, 120, 700, 140, 30, 30), 8, 20, season=-0.4),
    "steam_pressure": Sensor("bar", (6, 5.9, 5.9, 5.4, 5.9, 6, 6), 0.1, 20),
    "jacket_inlet_temperature": Sensor("°C", (25, 50, 55, 95, 76, 14, 22), 1.2, 50),
    "jacket_outlet_temperature": Sensor("°C", (25, 43, 50, 84, 74, 24, 25), 1.2, 90),
    "coolant_flow": Sensor("m3/h", (1, 1, 1, 1, 1, 22, 3), 0.25, 15, season=0.4),
    "coolant_temperature": Sensor("°C", (11, 11, 11, 11, 11, 13, 12), 0.6, 120, season=1.0),
    "agitator_speed": Sensor("rpm", (20, 45, 60, 45, 30, 35, 15), 1.0, 8),
    "agitator_current": Sensor("A", (9, 18, 27, 20, 15, 21, 10), 0.6, 8),
    "vessel_pressure": Sensor("bar", (1, 0.8, 0.6, 0.7, 0.7, 0.9, 1.4), 0.02, 30),
    "vent_flow": Sensor("m3/h", (8, 14, 18, 12, 9, 6, 3), 0.5, 20),
    "seal_water_flow": Sensor("l/h", (120,) * 7, 4, 30),
    "discharge_flow": Sensor("kg/h", (200, 200, 200, 200, 200, 200, 14000), 50, 15),
    "discharge_pressure": Sensor("bar", (1, 1, 1, 1, 1, 1, 3.5), 0.06, 15),
    "ambient_temperature": Sensor("°C", (19,) * 7, 1.0, 300, season=1.2),
}
CRITICAL_TAGS = tuple(tag for tag, sensor in SENSORS.items() if any(sensor.causes))


class Campaign(NamedTuple):
    batches: int
    sampling: int  # seconds
    weather: float
    causes: tuple[float, float, float]  # their mean


CAMPAIGNS = {
    "alpha": Campaign(30, 1, 0.0, (0, 0, 0)),
    "beta": Campaign(16, 2, 1.5, (0.4, 0, 0)),  # a warmer season
    "gamma": Campaign(11, 2, 0.5, (0, 0.5, 1.2)),  # a richer product
}


def mixer(options: DataOptions, seed: int = 0) -> BatchSet:
    if options.target not in (None, TARGET.name):
        raise unknown_name("target", str(options.target), [TARGET.name])
    random = np.random.default_rng(seed)
    batches = tuple(
        _batch(name, number + 1, random)
        for name, campaign in CAMPAIGNS.items()
        for number in range(campaign.batches)
    )
    units = {tag: sensor.unit for tag, sensor in SENSORS.items()}
    return BatchSet(batches, tuple(SENSORS), (), TARGET, units=units, simulated=True)


def _batch(campaign_name: str, number: int, random: np.random.Generator) -> Batch:
    campaign = CAMPAIGNS[campaign_name]
    _, recipe, spread, lag, effects, season = map(np.array, zip(*SENSORS.values(), strict=True))

    # A thick lot of raw material runs colder, is milled harder and is dosed more.
    lot = random.normal() * np.array([-1, 1, 1])
    causes = 0.65 * lot + 0.75 * random.normal(size=3) + campaign.causes
    weather = campaign.weather + 0.7 * random.normal()
    strays = 0.8 * random.normal(size=(len(PHASES), len(SENSORS))) + weather * season
    strays[list(PHASES).index(CRITICAL_PHASE)] += effects @ causes
    levels = recipe.T + strays * spread

    seconds = np.array(list(PHASES.values())) * random.lognormal(0, 0.1, len(PHASES))
    lengths = np.round(seconds / campaign.sampling).astype(int)
    parts, state = [], levels[0]
    for level, length in zip(levels, lengths, strict=True):
        elapsed = campaign.sampling * np.arange(length)[:, None]
        parts.append(level + (state - level) * np.exp(-elapsed / lag))
        state = parts[-1][-1]
    values = np.concatenate(parts)
    values += 0.5 * spread * random.standard_normal(values.shape)

    temperature, shear, dose = causes
    effect = 0.085 * (shear + dose - temperature) - 0.015 * temperature**2
    return Batch(
        name=f"{campaign_name}-{number:02}",
        times=campaign.sampling * np.arange(len(values), dtype=float),
        values=values,
        conditions=np.empty(0),
        quality=float(5000 * np.exp(effect + LAB_NOISE * random.normal())),
        phases=np.repeat(list(PHASES), lengths),
        campaign=campaign_name,
    )
