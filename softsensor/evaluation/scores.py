"""The scores and the verdict of a table of held-out results, whole or in parts."""

from typing import Any

import numpy as np
import pandas as pd

from softsensor.evaluation.metrics import BASELINES, rmse, score
from softsensor.evaluation.verdict.answers import verdict
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.evaluation.verdict.held_out import HeldOut

SCORED = ("measured", "prediction", "std", "lower", "upper", "raw_std")


def table_metrics(table: pd.DataFrame, trial: Trial, **more: Any) -> dict[str, Any]:
    """The table has the columns `SCORED`, the status, and one for each baseline."""
    table = table[table["measured"].notna()]
    measured, predicted, *spreads = (table[name].to_numpy() for name in SCORED)
    metrics: dict[str, Any] = score(measured, predicted, *spreads)
    baselines = {name: {"rmse": rmse(measured, table[name].to_numpy())} for name in BASELINES}
    metrics |= {"baselines": baselines, **more}
    return metrics | {"verdict": verdict(metrics, HeldOut.of(table), trial)}


def metrics_by(table: pd.DataFrame, names: np.ndarray, trial: Trial) -> dict[str, Any]:
    """For each grade, or each campaign, that has results."""
    parts = table.groupby(names, sort=False)
    return {
        str(name): table_metrics(own, trial) for name, own in parts if own["measured"].notna().any()
    }
