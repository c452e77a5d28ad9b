"""Each group's own gains, as departures from those of the model that all groups share."""

import numpy as np
import torch
from torch import Tensor

from softsensor.models.linear.regression import fit_ridge
from softsensor.models.task import BatchTask, Fit
from softsensor.sensor.batch.inputs import Prepared

GAIN_SPREAD = 0.3  # the prior standard deviation of a gain's relative departure


def fit_gains(prepared: Prepared, task: BatchTask, fit: Fit) -> tuple[Tensor | None, np.ndarray]:
    """Weights on the region's features (groups x features), and the new held-out predictions.

    A linear copy of the model gives each input's effect e. In each group, the held-out errors are
    Σ (a + b[input]) e[input] + noise, where a and b are normal. So a group with few results keeps
    the shared gains. There are no weights unless they lower the leave-one-out error.
    """
    groups, labels, labelled = prepared.inputs.groups, task.labels, task.labelled
    if groups is None:
        return None, fit.held_out
    segments, rows = prepared.inputs.region.segments, task.rows[labelled]
    features, errors = segments.of(rows), labels[labelled] - fit.held_out
    weights = fit_ridge(features, fit.predictor(torch.from_numpy(rows))[0].numpy()).weights
    inputs = segments.inputs()
    by_input = weights[:, None] * (inputs[:, None] == np.unique(inputs))
    to_effects = np.column_stack([by_input, weights])  # features x (inputs + 1)
    penalty = (np.mean(errors**2) / GAIN_SPREAD**2 + 1e-9) * np.eye(to_effects.shape[1])
    gains, left = np.zeros((len(groups.grades), len(weights))), errors.copy()
    for group in np.unique(prepared.groups[labelled]):
        own = prepared.groups[labelled] == group
        effects = features[own] @ to_effects
        solved = np.linalg.solve(effects.T @ effects + penalty, effects.T)
        gains[group] = to_effects @ (solved @ errors[own])
        leverage = np.einsum("ij,ji->i", effects, solved)
        left[own] = (errors[own] - features[own] @ gains[group]) / np.maximum(1 - leverage, 1e-9)
    if left @ left >= errors @ errors:
        return None, fit.held_out
    return torch.from_numpy(gains), labels[labelled] - left
