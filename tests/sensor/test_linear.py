import numpy as np
import pytest
from scipy import stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from softsensor.models.linear.regression import fit_pls, fit_ridge
from softsensor.sensor.quantiles import interval_factor, student_t


def problem(columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(24, columns)) + random.normal(size=(24, 1)) + 3
    return x, x[:, :3].sum(axis=1) + random.normal(size=24)


@pytest.mark.parametrize("columns", [5, 60])
@pytest.mark.parametrize("folds", [None, np.arange(24) % 4])
def test_ridge_matches_refitting_in_each_fold(columns, folds):
    x, y = problem(columns)
    fit = fit_ridge(x, y, folds)
    peer, groups = Ridge(fit.setting), np.arange(24) if folds is None else folds
    held_out = cross_val_predict(peer, x, y, groups=groups, cv=LeaveOneGroupOut())
    assert fit.held_out == pytest.approx(held_out, rel=1e-5)
    assert fit.predict(x) == pytest.approx(peer.fit(x, y).predict(x))


@pytest.mark.parametrize("columns", [5, 60])
def test_pls_matches_scikit_learn(columns):
    x, y = problem(columns)
    fit = fit_pls(x, y, np.arange(24) // 6)
    peer = PLSRegression(int(fit.setting), scale=False)
    assert fit.held_out == pytest.approx(cross_val_predict(peer, x, y, cv=4))
    assert fit.predict(x) == pytest.approx(peer.fit(x, y).predict(x))


@pytest.mark.parametrize("fit", [fit_ridge, fit_pls])
@pytest.mark.parametrize("folds", [None, np.arange(24) // 3])
def test_constant_data_gives_the_mean(fit, folds):
    x, y = problem(4)
    assert fit(np.ones_like(x), y, folds).predict(x) == pytest.approx(y.mean())
    assert fit(x, np.full(24, 2.0), folds).predict(x) == pytest.approx(2.0)


@pytest.mark.parametrize("freedom", [1, 2, 5, 30, 5000])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_student_t_matches_scipy(level, freedom):
    assert student_t(level, freedom) == pytest.approx(stats.t.ppf((1 + level) / 2, freedom), 1e-4)


def test_conformal_quantile_needs_19_scores_at_95_percent():
    assert interval_factor(np.arange(19.0), 0.95) == (18, False)
    assert interval_factor(np.arange(99.0), 0.9) == (89, False)
    assert interval_factor(np.ones(18), 0.95) == (pytest.approx(2.1098, 1e-4), True)
