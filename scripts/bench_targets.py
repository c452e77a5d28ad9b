"""Scores a rare quality alone, and in one sensor with a frequent one."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table

import softsensor
from softsensor.data.simulated.hydrotreater import hydrotreater
from softsensor.report.terminal import console


def cases() -> Iterator[tuple[str, dict[str, Any], dict[str, float]]]:
    """A name, the data, and the label fractions of the rare quality and the frequent one."""
    yield "sru", {"dataset": "sru"}, {"H2S": 0.01, "SO2": 0.2}
    yield "sru", {"dataset": "sru"}, {"SO2": 0.01, "H2S": 0.2}
    yield "gas_turbine", {"dataset": "gas_turbine"}, {"NOX": 0.005, "CO": 0.05}
    yield "gas_turbine", {"dataset": "gas_turbine"}, {"CO": 0.005, "NOX": 0.05}
    process, lab = hydrotreater()
    for rare in ("Cetane", "Water"):
        yield "hydrotreater (simulated)", {"process": process, "lab": lab}, {rare: 1, "Density": 1}


def main() -> None:
    columns = ("Rare", "Frequent", "Alone", "Together", "Ratio", "95% covers")
    table = Table("Plant", *columns, title="The rare quality's held-out RMSE")
    for name, data, fractions in cases():
        rare = next(iter(fractions))
        alone = softsensor.fit(**data, target=rare, label_fraction=fractions[rare]).metrics["rmse"]
        both = softsensor.fit(**data, target=[*fractions], label_fraction=[*fractions.values()])
        own = both.metrics["targets"][rare]
        table.add_row(
            name,
            *(f"{target} at {fraction:.1%}" for target, fraction in fractions.items()),
            *(f"{figure:.3g}" for figure in (alone, own["rmse"], own["rmse"] / alone)),
            f"{own['coverage95']:.0%}",
        )
    console().print(table)


if __name__ == "__main__":
    main()
