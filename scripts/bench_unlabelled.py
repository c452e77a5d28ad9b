"""What SSVAER's unlabelled terms add under `protocol=frozen`, on simulated and public data.

Arguments name the parts to run: simulated, public.
"""

import sys
from functools import partial

import numpy as np
from rich.table import Table

from scripts.live.plants import wander
from scripts.measure import geometric_mean
from softsensor import config
from softsensor.data.options import DataOptions
from softsensor.data.public.continuous import debutanizer, sru
from softsensor.data.record import Lab, Readings, Record, Target
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.report.terminal import console
from softsensor.training.stacks import run_fit
from softsensor.training.together import fit_together

FROZEN = Protocol("frozen", feedback=False)
SMALL = ("model=ssvaer", "members=3", "model.most_steps=1500")
NO_TERMS = "reconstruction_weight=0 kl_weight=0 variation_weight=0"
REWEIGHTED = "reconstruction_weight=100 generated_share=0 kl_weight=1"
NETWORKS = {  # the keys under model.network
    "Defaults": "",
    "No unlabelled terms": NO_TERMS,
    "No ridge path, no unlabelled terms": f"linear_skip=false {NO_TERMS}",
    "No ridge path": "linear_skip=false",
    "No ridge path, reweighted": f"linear_skip=false {REWEIGHTED}",
}
VARIANTS = {
    name: [*SMALL, *(f"model.network.{key}" for key in keys.split())]
    for name, keys in NETWORKS.items()
} | {"ridge": ["model=ridge"], "auto": ["model=auto"]}
ROWS, TAGS, STATES, TAG_NOISE, LAB_NOISE = 4000, 40, 2, 0.5, 0.1
PLANT_SEEDS = (100, 101, 102)  # the reweighting was found on seeds 0 and 1

Case = tuple[Record, float]  # with its label fraction


def hidden_states(seed: int, results: int, curvature: float) -> Record:
    """Tag j reads sin(curvature wⱼ · s + φⱼ) plus noise, for a few slow hidden states s.

    The quality is s₁ + s₂² / 2. The held-out quarter has a result on every fifth row.
    """
    random = np.random.default_rng(seed)
    states = wander(random, ROWS, STATES, 20, common=0)
    angles = curvature * states @ random.normal(size=(STATES, TAGS)) / np.sqrt(STATES)
    tags = np.sin(angles + random.uniform(0, 2 * np.pi, TAGS))
    tags = tags / tags.std(axis=0) + TAG_NOISE * random.normal(size=tags.shape)
    quality = states[:, 0] + states[:, 1] ** 2 / 2
    split = ROWS * 3 // 4
    sampled = np.r_[np.linspace(50, split - 5, results).astype(int), split:ROWS:5]
    values = quality[sampled] / quality.std() + LAB_NOISE * random.normal(size=len(sampled))
    return Record(
        readings=Readings(np.arange(ROWS), tags, tuple(f"tag{tag}" for tag in range(TAGS))),
        lab=Lab(sampled, sampled + 1, values),
        target=Target("quality"),
        lab_delay=1,
        validation_start=ROWS // 2,
        test_start=split,
        memory=1,  # the quality has no dynamics
        simulated=True,
    )


def errors(keys: list[str], columns: dict[str, list[Case]]) -> list[float]:
    """For each column, the geometric mean of its cases' test RMSE."""
    cases = [case for column in columns.values() for case in column]
    method = config.build_method(config.resolve(config.compose(keys)), cases[0][0])
    fits = [partial(evaluate_record, record, method, FROZEN, share) for record, share in cases]
    scores = iter(outcome.metrics["rmse"] for outcome in run_fit(partial(fit_together, fits)))
    return [geometric_mean([next(scores) for _ in column]) for column in columns.values()]


def simulated() -> dict[str, list[Case]]:
    return {
        f"{results} results, curvature {curvature}": [
            (hidden_states(seed, results, curvature), 1.0) for seed in PLANT_SEEDS
        ]
        for curvature in (1, 2)
        for results in (20, 50)
    }


def public() -> dict[str, list[Case]]:
    records = {"SRU": sru(DataOptions()), "Debutanizer": debutanizer(DataOptions())}
    return {name: [(each, share) for share in (0.02, 0.2)] for name, each in records.items()}


if __name__ == "__main__":
    for part in sys.argv[1:] or ("simulated", "public"):
        columns = {"simulated": simulated, "public": public}[part]()
        table = Table("", *columns, title=f"Test RMSE on {part} data")
        for name, keys in VARIANTS.items():
            table.add_row(name, *(f"{error:#.3g}" for error in errors(keys, columns)))
        console().print(table)
