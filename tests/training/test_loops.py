import numpy as np
import pytest

from softsensor.training.capture import loops


def arrays(random, *shapes):
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("seed", range(30))
def test_the_products_agree_with_einsum_for_any_shape_and_for_a_member_alone(seed):
    random = np.random.default_rng(seed)
    (o, i), r = random.integers(1, 14, 2), random.integers(1, 150)
    bias, weight, x, y, gradient = arrays(
        random, (3, o, 1), (3, i, o), (3, i, r), (3, o, r), (3, o, i)
    )
    weight, alone = weight.swapaxes(1, 2), np.full_like(y[:1], np.nan)
    loops.affine(bias, weight, x, y)
    np.testing.assert_allclose(y, bias + np.einsum("moi,mir->mor", weight, x), atol=1e-4)
    loops.affine(bias[1:2], weight[1:2], x[1:2], alone)
    np.testing.assert_array_equal(alone, y[1:2])
    loops.row_products(y, x, gradient)
    np.testing.assert_allclose(gradient, np.einsum("mor,mir->moi", y, x, dtype=float), atol=1e-3)


def test_a_diverged_value_stays_visible():
    values = np.tile(np.float32([np.nan, -np.inf, np.inf, -1, 2]), 40)
    sums = np.zeros(1, np.float32)
    loops.line_sums(values[None], sums)
    loops.relu(values)
    assert np.isnan(sums[0])
    np.testing.assert_array_equal(values, np.tile([np.nan, 0, np.inf, 0, 2], 40))
