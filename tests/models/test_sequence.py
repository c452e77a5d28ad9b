"""The sequence networks against direct calculations."""

import pytest
import torch
from torch.nn import functional

from softsensor.models.neural.sequence.downsampling import Downsample
from softsensor.models.neural.sequence.tcn import Tcn


def test_downsampling_keeps_the_order_and_leaves_a_short_window_alone():
    ramp = torch.arange(48.0).view(1, 48, 1)
    rows = Downsample(48, 8)(ramp).flatten()
    assert len(rows) == 8 and (rows.diff() > 0).all() and rows[-1] > 46
    torch.testing.assert_close(Downsample(5, 8)(ramp[:, :5]), ramp[:, :5])


@pytest.mark.parametrize(("window", "kernel"), [(1, 2), (9, 3), (11, 2)])
def test_the_tcn_is_a_stack_of_dilated_causal_convolutions(window, kernel):
    torch.manual_seed(0)
    network, x = Tcn(3, window, window, 4, kernel), torch.randn(5, window, 3)
    field = kernel ** len(network.blocks)
    assert field >= window
    h = functional.pad(network.embedding(x).mT, (field - window, 0))
    for level, block in enumerate(network.blocks):
        weight = block.weight.view(4, kernel, 4).mT
        out = functional.conv1d(h, weight, block.bias, dilation=kernel**level)
        h = h[:, :, -out.shape[2] :] + functional.gelu(out)
    torch.testing.assert_close(network(x), network.head(h[:, :, -1]))
