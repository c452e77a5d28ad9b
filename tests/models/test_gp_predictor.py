"""The dynamic GP's predictor, against its equation written out in NumPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from softsensor.models.gp.dynamic import GpPredictor


@pytest.mark.parametrize("window", [1, 20, 200])  # a long one is averaged first
@pytest.mark.parametrize("cases", [1, 7])
def test_the_joined_products_give_the_posterior(window, cases):
    random, tags, knots = np.random.default_rng(0), [0, 2, 3], min(window, 4)
    shapes = {
        "averages": (window, knots),
        "to_embedding": (len(tags) * knots, 5),
        "inducing_points": (6, 5),
        "whitening": (6, 6),
        "from_readings": (len(tags) * knots, 3),
        "from_nystrom": (6, 3),
        "offsets": (3,),
    }
    p = {name: random.normal(size=shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    tensors = {name: torch.from_numpy(array).float() for name, array in p.items()}
    predictor = GpPredictor(torch.tensor(tags), **tensors, amplitude=0.7, noise=0.1)
    windows = 0.5 * random.normal(size=(cases, window, 5))

    x = np.einsum("cwt,wk->ctk", windows[:, :, tags], p["averages"]).reshape(cases, -1)
    d = 5**0.5 * cdist(x @ p["to_embedding"], p["inducing_points"])
    n = (1 + d + d**2 / 3) * np.exp(-d) @ p["whitening"]
    outputs = x @ p["from_readings"] + n @ p["from_nystrom"] + p["offsets"]
    variance = 0.1 + 0.7 * (1 - (n**2).sum(axis=1)).clip(0) + (outputs[:, 1:] ** 2).sum(axis=1)

    found = predictor.expand(torch.from_numpy(windows).float())
    for ours, expected in zip(found, (outputs[:, 0], variance, outputs[:, 1:]), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
