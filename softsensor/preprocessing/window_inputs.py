"""A few uncorrelated inputs from a window of readings, fitted without any label."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.lags import averaged
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class WindowInputs(Stored, id="window_inputs"):
    """Each tag's means over spans of lags that widen with age, then principal components."""

    spans: Tensor  # spans x window
    centre: Tensor
    projection: Tensor  # (spans x tags) x inputs

    @classmethod
    def identity(cls, tags: int) -> Self:
        return cls(torch.ones(1, 1), torch.zeros(tags), torch.eye(tags))

    @classmethod
    def fit(cls, windows: Tensor, spans: int, most: int, whitening: float) -> Self:
        """`whitening` runs from 0, where components keep their spread, to 1, where it is equal."""
        window = windows.shape[1]
        edges = np.unique(np.round(np.geomspace(3, window + 3, spans + 1) - 3).astype(int))
        means = torch.zeros(len(edges) - 1, window)
        for span, (newest, oldest) in enumerate(pairwise(edges)):
            means[span, window - oldest : window - newest] = 1 / (oldest - newest)
        columns = averaged(windows, means).flatten(1).double()
        centre = columns.mean(0)
        _, spreads, axes = torch.linalg.svd(columns - centre, full_matrices=False)
        spreads = (spreads / len(columns) ** 0.5)[:most]
        kept = max(1, int((spreads > 1e-3 * spreads[0]).sum()))
        spreads = spreads[:kept].clamp(min=1e-3)
        scales = spreads**-whitening
        scales /= (spreads * scales).square().mean().sqrt()
        return cls(means, centre.float(), (axes[:kept].T * scales).float().contiguous())

    def __call__(self, windows: Tensor) -> Tensor:
        """Cases x inputs."""
        return (averaged(windows, self.spans).flatten(1) - self.centre) @ self.projection
