"""What the page and the terminal say about a batch sensor, beyond its scores."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from softsensor.models.batch.latent import ChainEnsemble
from softsensor.models.batch.screening import screen
from softsensor.sensor.batch.fit import LabelledTraining
from softsensor.sensor.batch.sensor import BatchSensor

LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
LINEAR_AXES = 4


def coverage(sensor: BatchSensor, columns: dict[str, Any]) -> dict[str, np.ndarray]:
    """For each level, whether its interval holds each result."""
    errors = np.abs(sensor.scale.forward(columns["measured"]) - columns["scaled_mean"])
    scores = errors / columns["scaled_std"]
    return {f"inside {level}": scores <= sensor.interval_factor(level)[0] for level in LEVELS}


def describe(
    sensor: BatchSensor, training: LabelledTraining, table: pd.DataFrame
) -> dict[str, Any]:
    """`sensor` was fitted on `training`, and `table` has the held-out lines."""
    task, traces = training.task, training.traces
    found, steps = screen(task), sensor.final.steps
    stages = (*sensor.early, sensor.final)
    scored = table[table["measured"].notna()]
    predictor, rows = sensor.final.predictor, torch.from_numpy(training.prepared.rows)
    mean, variance, _ = sensor.final(rows, torch.from_numpy(training.prepared.groups))
    if isinstance(predictor, ChainEnsemble):
        latent = predictor.chains[0].encoding(rows)
    else:
        latent = sensor.final.inputs.region.latent(rows)[:, :LINEAR_AXES]
    return {
        "parts": {"names": sensor.alignment.part_names, "edges": sensor.alignment.firsts / steps},
        "screening": {
            "used": task.screening and isinstance(predictor, ChainEnsemble),
            "tags": list(sensor.inputs),
            "edges": found.edges / steps,
            "importance": found.importance,
            "kept_tags": found.tags,
            "kept_regions": found.regions,
            "extras": sensor.extras,
            "extra_importance": found.extra_importance,
            "kept_extras": found.extras,
        },
        "skill": {
            "progress": np.array([stage.steps / steps for stage in stages]),
            "skill": np.array([stage.skill for stage in stages]),
            "least": sensor.least_skill,
            "active_from": sensor.active[0].steps / steps if sensor.active else None,
        },
        "coverage": {
            "promised": np.array(LEVELS),
            "observed": np.array([scored[f"inside {level}"].mean() for level in LEVELS]),
        },
        "latent": {
            "vectors": latent.numpy(),
            "batches": [trace.batch.name for trace in traces],
            "campaigns": [trace.batch.campaign for trace in traces],
            "quality": np.array([trace.quality for trace in traces]),
            "spread": sensor.scale.back_std(mean, variance.sqrt()).numpy(),
        },
        "last_lab": table["last_lab"].groupby(level=0).mean().to_numpy(),
        "shares": sensor.shares,
    }
