"""Scores of predictions against lab results."""

import math

import numpy as np

NAMES = ("rmse", "mae", "r2", "mape", "coverage95", "interval_width", "nll", "crps", "ppu", "cp")
BASELINES = ("mean", "last_lab", "ridge")


def rmse(measured: np.ndarray, prediction: np.ndarray) -> float:
    return float(np.sqrt(np.mean((measured - prediction) ** 2)))


def score(
    measured: np.ndarray,
    prediction: np.ndarray,
    std: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    raw_std: np.ndarray,
) -> dict[str, float | None]:
    """Every metric, or None where it is undefined, as MAPE is when a result is zero.

    PPU and CP score `raw_std`, the model's own spread, as the batch paper does.
    """
    error = np.abs(measured - prediction)
    with np.errstate(all="ignore"):
        z = error / std
        erf = np.fromiter(map(math.erf, (z / math.sqrt(2)).tolist()), float)
        density = np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi)
        scores = {
            "rmse": rmse(measured, prediction),
            "mae": error.mean(),
            "r2": 1 - np.mean(error**2) / measured.var() if np.ptp(measured) else np.nan,
            "mape": 100 * np.mean(error / np.abs(measured)),
            "coverage95": np.mean((lower <= measured) & (measured <= upper)),
            "interval_width": np.mean(upper - lower),
            "nll": np.mean(0.5 * z**2 + np.log(std)) + 0.5 * math.log(2 * math.pi),
            "crps": np.mean(std * (z * erf + 2 * density - 1 / math.sqrt(math.pi))),
            "ppu": 100 * np.mean(3 * raw_std / np.abs(prediction)),
            "cp": np.mean(error <= 3 * raw_std) if np.isfinite(raw_std).all() else np.nan,
        }
    return {name: float(value) if np.isfinite(value) else None for name, value in scores.items()}
