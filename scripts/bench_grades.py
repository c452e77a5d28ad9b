"""Simulated plants with grades, each beside the same plant making one product alone.

python scripts/bench_grades.py [--model auto] [--seeds 2] [--plants gains rare]
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import softsensor
from softsensor.data.simulated.reactor import GRADE, TARGET, THREE_GRADES, Grade, reactor

_STILL = (0, 0, 0, 0, 0)


def many(count: int) -> list[Grade]:
    random = np.random.default_rng(0)
    return [
        Grade(
            f"G{n}",
            random.uniform(40, 90),
            [*random.uniform(0.7, 1.3, 5)],
            [*random.normal(0, 2, 5)],
        )
        for n in range(count)
    ]


PLANTS = {
    "no difference": [Grade(each.name) for each in THREE_GRADES],
    "levels": [Grade(each.name, each.level) for each in THREE_GRADES],
    "gains": [replace(each, set_points=_STILL) for each in THREE_GRADES],
    "operating points": THREE_GRADES,
    "rare": [*THREE_GRADES, Grade("Cap", 72.0, 1.25, (2, 2, 0, 0, 0), share=0.2)],
    "twelve": many(12),
    "unseen": [*THREE_GRADES, Grade("Cap", 105.0, 1.25, (-8, 2, 0, 0, 0), share=3, first_row=9500)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    given = parser.parse_args()

    def scores(grades: Sequence[Grade], **keys: Any) -> np.ndarray:
        """Seeds x (RMSE, coverage, CPU seconds)."""
        found = []
        for seed in range(given.seeds):
            start, files = time.process_time(), reactor(grades, seed=seed)
            fitted = softsensor.fit(
                *files, target=TARGET, lab_delay="2h", model=given.model, **keys
            )
            seconds = time.process_time() - start
            found.append([fitted.metrics["rmse"], fitted.metrics["coverage95"], seconds])
        return np.array(found)

    alone = scores([THREE_GRADES[0]])
    print(f"One product: RMSE {alone[:, 0].mean():.3f}, {alone[:, 2].mean():.1f} s")
    for name in given.plants:
        own = scores(PLANTS[name], grade=GRADE)
        ratios = own[:, 0] / alone[:, 0]
        line = f"{name:17} {ratios.mean():5.2f} times (at most {ratios.max():.2f})"
        line += f", coverage {own[:, 1].mean():.3f}, {own[:, 2].mean():.1f} s"
        if name == "gains":
            line += f"; with no grade= {np.mean(scores(PLANTS[name])[:, 0] / alone[:, 0]):.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
