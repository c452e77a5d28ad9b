"""The batch benchmarks. Arguments name the parts to run: mixer, public, plants, early, tracking."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from rich.table import Table
from scipy.stats import gmean

from scripts.batch_plants import PLANTS, simulate
from softsensor import config
from softsensor.data.batches import Batch, BatchSet
from softsensor.data.options import DataOptions
from softsensor.data.public.batch import SBR_TARGETS, fmc_dryer, sbr
from softsensor.data.simulated.mixer import mixer
from softsensor.evaluation.cross_validation import evaluate_batches
from softsensor.evaluation.metrics import rmse
from softsensor.report.terminal import console
from softsensor.sensor.batch.fit import fit_batch_sensor
from softsensor.sensor.batch.options import BatchOptions
from softsensor.training.threads import one_thread

MODELS = ("mean", "ridge", "pls", "mpls_gp", "ae_hnn", "ae_bnn", "ae_gp", "auto")
FINAL_ONLY = BatchOptions(early_stages=0)


def method(data: BatchSet, model: str, *overrides: str) -> Any:
    return config.build_method(config.resolve(config.compose([f"model={model}", *overrides])), data)


def scores(data: BatchSet, chosen: Any, **options: Any) -> dict[str, Any]:
    return (evaluate_batches(data, chosen, replace(FINAL_ONLY, **options))).metrics


def covered(table: pd.DataFrame) -> float:
    return table["measured"].between(table["lower"], table["upper"]).mean()


def paper_layout() -> list[Table]:
    data = mixer(DataOptions())
    table = Table("Model", "Latent", "Alpha, leave two out", "Beta", "Gamma")
    table.title = "mixer (simulated): MAPE % / PPU % / CP"
    table.caption = "The alpha scores of the autoencoders share one encoder, and are optimistic."
    rows = [(model, str(latent)) for model in MODELS[4:7] for latent in (16, 4)]
    for model, latent in [*rows, ("mean", "")]:
        chosen = method(data, model, *([f"model/encoder=paper{latent}"] if latent else []))
        alpha = scores(data, chosen, validation="leave_two_out", share_encoder=True)
        found = [alpha, *scores(data, chosen)["campaigns"].values()]
        table.add_row(
            model, latent, *("{mape:.1f} / {ppu:.1f} / {cp:.2f}".format(**m) for m in found)
        )

    defaults = Table("Model", "RMSE", "MAPE %", "CP", "95% coverage", "Width")
    defaults.title = "mixer (simulated), default settings: beta and gamma together"
    for model in MODELS:
        cells = "{rmse:.0f} {mape:.1f} {cp:.2f} {coverage95:.2f} {interval_width:.0f}"
        defaults.add_row(model, *cells.format(**scores(data, method(data, model))).split())
    return [table, defaults]


def public() -> list[Table]:
    sets = {"fmc_dryer": fmc_dryer(DataOptions())}
    sets |= {target: sbr(DataOptions(target=target)) for target in SBR_TARGETS}
    found = {m: [scores(data, method(data, m)) for data in sets.values()] for m in MODELS}
    errors = Table("Model", *sets, "sbr GM / pls", title="10-fold RMSE (sbr is simulated)")
    spreads = Table("Model", *sets, title="CP / 95% coverage / width as a share of the constant's")
    for model, row in found.items():
        shares = [own["rmse"] / pls["rmse"] for own, pls in zip(row, found["pls"], strict=True)]
        errors.add_row(model, *(f"{own['rmse']:.3g}" for own in row), f"{gmean(shares[1:]):.2f}")
        cells = [
            f"{own['cp']:.2f} / {own['coverage95']:.2f} / "
            f"{own['interval_width'] / constant['interval_width']:.2f}"
            for own, constant in zip(row, found["mean"], strict=True)
        ]
        spreads.add_row(model, *cells)
    return [errors, spreads]


def plants() -> list[Table]:
    table = Table("Plant", *MODELS[1:], title="Simulated: RMSE / the constant's (95% coverage)")
    for name, plant in PLANTS.items():
        trainings = [simulate(plant, 40, seed) for seed in range(100, 105)]
        test, found = simulate(plant, 200, 200), {}
        for model in MODELS:
            sensors = [fit_batch_sensor(method(test, model), t, FINAL_ONLY) for t in trainings]
            lines = pd.concat(sensor.predict(test, finished=True) for sensor in sensors)
            found[model] = rmse(lines["measured"], lines["prediction"]), covered(lines)
        constant, _ = found.pop("mean")
        table.add_row(name, *(f"{e / constant:.2f} ({share:.0%})" for e, share in found.values()))
    return [table]


def first_part(batch: Batch, share: float) -> Batch:
    rows = slice(int(share * len(batch.times)))
    assert batch.phases is not None
    parts = batch.times[rows], batch.values[rows], batch.conditions
    return Batch(batch.name, *parts, phases=batch.phases[rows])


def early() -> list[Table]:
    data = mixer(DataOptions())
    alpha, later = replace(data, batches=data.batches[:30]), data.batches[30:]
    sensor = fit_batch_sensor(method(data, "auto"), alpha)
    table = Table("Share of the batch", "Predicted", "RMSE", "95% coverage", "Width")
    table.title = "mixer (simulated): auto on running batches of beta and gamma"
    for share in (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9, 1):
        lines = sensor.predict(replace(data, batches=tuple(first_part(b, share) for b in later)))
        lines["measured"] = [batch.quality for batch in later]
        table.add_row(
            f"{share:.0%}",
            f"{(lines['status'] == 'ok').sum()} of {len(lines)}",
            f"{rmse(lines['measured'], lines['prediction']):.0f}",
            f"{covered(lines):.2f}",
            f"{np.mean(lines['upper'] - lines['lower']):.0f}",
        )
    return [table]


def tracking() -> list[Table]:
    table = Table("Plant", "Sound: degraded", "Shuffled: degraded", "First after")
    table.title = "simulated plants: ridge on 60 batches, and its status on the next 200"
    for name, plant in PLANTS.items():
        found = []
        for seed in range(5):
            data = replace(simulate(plant, 260, seed), lab_delay=0.0)
            old, new = replace(data, batches=data.batches[:60]), data.batches[60:]
            sensor = fit_batch_sensor(method(data, "ridge"), old, FINAL_ONLY)
            results = np.random.default_rng(seed).permutation([one.quality for one in new[50:]])
            broken = (replace(b, quality=y) for b, y in zip(new[50:], results, strict=True))
            tables = (sensor.predict(replace(data, batches=b)) for b in (new, (*new[:50], *broken)))
            found.append([each["status"] == "degraded" for each in tables])
        sound, shuffled = np.array(found).swapaxes(0, 1)
        delay = np.median((shuffled[:, 50:].cumsum(axis=1) == 0).sum(axis=1))
        table.add_row(name, f"{sound.mean():.0%}", f"{shuffled[:, 50:].mean():.0%}", f"{delay:.0f}")
    return [table]


PARTS = {
    "mixer": paper_layout,
    "public": public,
    "plants": plants,
    "early": early,
    "tracking": tracking,
}


def main() -> None:
    with one_thread():
        for part in sys.argv[1:] or PARTS:
            for table in PARTS[part]():
                console().print(table)


if __name__ == "__main__":
    main()
