"""A simulated coating line: three products, run after run, from a source that wears out."""

from collections.abc import Sequence

import numpy as np

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.record import Target

TAGS = ("power", "pressure", "gas_flow", "temperature", "coolant_flow")
UNITS = ("kW", "Pa", "sccm", "degC", "l/min")
# Of each product: its thickness in nm, minutes of coating, and power in kW; then how strongly the
# thickness follows the power and the pressure, which differs by up to 40%.
PRODUCTS = {
    "Clear": (120.0, 20, 4.0, 1.0, 1.0),
    "Bronze": (180.0, 26, 4.6, 1.4, 0.7),
    "Mirror": (260.0, 32, 5.4, 0.7, 1.3),
    "Solar": (205.0, 28, 4.8, 1.1, 1.0),  # not made unless it is asked for
}
_FIRST_START = 1_741_000_000.0  # seconds since 1970
_INTERVAL, _STEP = 3600.0, 30.0  # seconds from run to run, and from row to row
_CAMPAIGN = 6  # runs of one product, on average
_LAB_NOISE, _WEAR = 1.0, 0.6  # nm; the second is the usual change from run to run


def coater(
    count: int = 240,
    seed: int = 0,
    products: Sequence[str] = ("Clear", "Bronze", "Mirror"),
    wear: float = _WEAR,
) -> BatchSet:
    """No tag shows the wear, so only the lab results can."""
    random, batches = np.random.default_rng(seed), []
    product, worn = products[0], 0.0
    for number in range(count):
        if random.random() < 1 / _CAMPAIGN:
            product = products[int(random.integers(len(products)))]
        worn = 0.99 * worn + wear * random.normal()
        thickness, minutes, power, by_power, by_pressure = PRODUCTS[product]
        times = np.arange(0, 60 * minutes + 1, _STEP)
        causes = random.normal(size=len(TAGS)) + 0.3 * random.normal(size=(len(times), len(TAGS)))
        values = np.array([power, 0.8, 60, 90, 12]) + causes * [0.08, 0.03, 1.5, 2, 0.4]
        values[:, 3] += 60 * (1 - np.exp(-times / 400))
        mean = causes.mean(axis=0)
        thickness += 4 * by_power * mean[0] - 2.5 * by_pressure * mean[1] + worn
        batches.append(
            Batch(
                f"R{1001 + number}",
                times,
                values,
                np.empty(0),
                float(thickness + _LAB_NOISE * random.normal()),
                grade=product,
                end=_FIRST_START + number * _INTERVAL + times[-1],
            )
        )
    units = dict(zip(TAGS, UNITS, strict=True))
    return BatchSet(
        tuple(batches), TAGS, (), Target("Thickness", "nm"), None, units, simulated=True
    )
