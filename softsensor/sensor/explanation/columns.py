"""Turns effects on the model's scale into columns in the target's units, which add up."""

from collections.abc import Sequence

import numpy as np

from softsensor.preprocessing.target import TargetScale

EFFECT = "effect:"  # begins the name of an input's column
_NARROWEST = 1e-7  # of the chord that gives a slope, on the model's scale


def explanation_columns(
    scale: TargetScale,
    names: Sequence[str],
    usual: np.ndarray,
    effects: np.ndarray,
    model: np.ndarray,
    corrected: np.ndarray,
) -> dict[str, np.ndarray]:
    """`effects` (cases x names) lead from `usual` to the `model`'s mean, each (cases,).

    A logarithm or a bound acts on their sum. So all of a case's effects are multiplied by the one
    slope (g(model) - g(usual)) / (model - usual), where g leads back to the target's units.
    """
    model = np.where(effects.any(axis=1), model, usual)
    low, high = np.minimum(usual, model), np.maximum(usual, model) + _NARROWEST
    effects = effects * ((scale.back(high) - scale.back(low)) / (high - low))[:, None]
    usual, model, corrected = (scale.back(each) for each in (usual, model, corrected))
    blank = np.where(np.isnan(corrected), np.nan, 0.0)
    columns = {"usual": usual + blank}
    for name, effect in zip(names, _adding_up(effects, model - usual).T, strict=True):
        columns[EFFECT + name] = columns.get(EFFECT + name, blank) + effect
    return columns | {"lab_correction": corrected - model}


def _adding_up(effects: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Shares out what rounding has left, by the effects' sizes, so that a zero stays zero."""
    sizes = np.abs(effects)
    left = (totals - effects.sum(axis=1)) / sizes.sum(axis=1).clip(1e-300)
    return effects + sizes * left[:, None]
