"""Adds small sensors in the present format: python -m tests.saved.make continuous-auto ...

Files that exist are kept as they are, since every later release must open them.
"""

import sys
from pathlib import Path

import softsensor
from softsensor.storage import FORMAT_VERSION
from tests.models.test_contract import MODELS, plant

FOLDER = Path(__file__).parent


def fit(model, kind, process, lab):
    settings = {}
    if "network" in MODELS[model]:
        settings = {"epochs": 20, "members": 2}
        settings |= {"inputs": {"most": 4}} if MODELS[model].get("inputs") else {}
    elif "encoder" in MODELS[model]:
        settings = {"members": 2}
    keys = {"lab_delay": "20min", "memory": "1h"}
    if kind == "batch":
        keys = {"batch_id": "batch", "batch": {"early_stages": 1, "steps": 6}}
    return softsensor.fit(
        process, lab, target="y", model=model, settings=settings, score=False, **keys
    )


def main():
    folder = FOLDER / f"version{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for kind, model in (name.split("-") for name in sys.argv[1:]):
        path = folder / f"{kind}-{model}.safetensors"
        if path.exists():
            continue
        process, lab = plant(kind)
        if kind == "batch":  # one finished batch and one that runs
            process, lab, new, new_lab = process[:-24], lab[:-2], process[-24:-5], lab[-2:-1]
        else:
            process, lab, new, new_lab = process[:240], lab[:40], process[240:260], lab[40:43]
        for name, frame in {"readings": new, "lab": new_lab}.items():
            if not (file := folder / f"{kind}-{name}.csv").exists():
                frame.to_csv(file, index=kind != "batch")
        sensor = fit(model, kind, process, lab)
        sensor.save(path)
        table = sensor.predict(folder / f"{kind}-readings.csv", folder / f"{kind}-lab.csv")
        table[["prediction", "std", "lower", "upper", "status"]].to_csv(
            path.with_suffix(".csv"), index=False
        )


if __name__ == "__main__":
    main()
