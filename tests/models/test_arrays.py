import numpy as np
import pytest
import torch

from softsensor.models.auto import LearningBlend
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.linear.ridge import Ridge
from softsensor.models.narrowing import fit_narrowed
from softsensor.models.task import Task, expand
from softsensor.models.trees import Trees


@pytest.mark.parametrize("window", [5, 80])
def test_the_members_of_auto_give_the_same_on_arrays_as_on_tensors(window):
    random, rows = np.random.default_rng(0), np.arange(100, 900, 8)
    x = random.normal(size=(900, 4))
    y = np.sin(x[rows - 3, 0]) + x[rows - 1, 2] + random.normal(0, 0.05, len(rows))
    task = Task(torch.from_numpy(x).float(), np.arange(900), window, rows, y, 700, seed=0)
    gp = DynamicGp(iterations=5)
    fits = [method.fit(task) for method in (gp, Ridge(), Trees(10))]
    fits.append(fit_narrowed(gp, task, torch.tensor([0, 2]), 4))
    blend = LearningBlend(tuple(fit.predictor for fit in fits), torch.tensor([0.4, 0.3, 0.2, 0.1]))
    windows = task.windows(np.arange(500, 540))
    for predictor in (blend, *blend.members):
        # An input that wants a gradient stays in torch throughout.
        expected = expand(predictor, windows.clone().requires_grad_())
        for found, tensor in zip(expand(predictor, windows.numpy()), expected, strict=True):
            assert type(found) is np.ndarray and found.dtype == np.float32
            np.testing.assert_allclose(found, tensor.detach().numpy(), rtol=2e-3, atol=2e-4)
