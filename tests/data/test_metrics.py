import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import metrics

from softsensor.evaluation.metrics import score


def test_scores_match_other_calculations():
    random = np.random.default_rng(0)
    y, mean = random.normal(10, 2, (2, 12))
    std = random.uniform(0.5, 2, 12)

    def crps(y, mean, std):
        below = integrate.quad(lambda x: stats.norm.cdf(x, mean, std) ** 2, -50, y)[0]
        return below + integrate.quad(lambda x: stats.norm.sf(x, mean, std) ** 2, y, 50)[0]

    assert score(y, mean, std, mean - 2, mean + 2, std / 2) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, mean),
            "mae": metrics.mean_absolute_error(y, mean),
            "r2": metrics.r2_score(y, mean),
            "mape": 100 * metrics.mean_absolute_percentage_error(y, mean),
            "coverage95": np.mean(np.abs(y - mean) <= 2),
            "interval_width": 4,
            "nll": -stats.norm.logpdf(y, mean, std).mean(),
            "crps": np.mean([crps(*case) for case in zip(y, mean, std, strict=True)]),
            "ppu": np.mean(150 * std / mean),
            "cp": np.mean(np.abs(y - mean) <= 1.5 * std),
        }
    )


def test_undefined_scores_are_none():
    zeros, ones = np.zeros(3), np.ones(3)
    scores = score(zeros, ones, ones, zeros, ones, ones)
    assert (scores["mape"], scores["r2"], scores["rmse"]) == (None, None, 1)
