from dataclasses import replace

import numpy as np
import pytest
import torch

from scripts.live.plants import plant, wander
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.models.linear.ridge import Ridge
from softsensor.models.mean import Mean
from softsensor.preprocessing.target import Logarithm, fit_target_scale
from softsensor.sensor.fit import fit_sensor


def bent(bend, seed=0, log=None):
    """A plant whose results are this function of a standardised, noisy, linear response."""
    random = np.random.default_rng(seed)
    x = wander(random, 2400, 3, 8, common=0)
    record = plant(random, x, x @ [1, -1, 0.5], every=6, noise=0.2)
    lab = replace(record.lab, values=bend(record.lab.values - 20))
    return replace(record, lab=lab, target=Target("y", log=log))


def error(record):
    return evaluate_record(record, Ridge(), Protocol(refit=False)).metrics["rmse"]


def test_log_target_goes_there_and_back_within_its_bounds():
    values = np.array([0.5, 1.0, 1.5, 30.0])
    scale = fit_target_scale(Target("y", upper=20, log=True), values)
    logs = np.log(values)
    assert scale.forward(values) == pytest.approx((logs - logs.mean()) / logs.std())
    assert scale.back(scale.forward(values)) == pytest.approx([0.5, 1, 1.5, 20])
    assert scale.back(scale.forward(np.zeros(1))) == pytest.approx(0.25)
    with pytest.raises(SoftSensorError, match="no logarithm"):
        fit_target_scale(Target("y", log=True), -values)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_logarithm_rises_everywhere_and_goes_on_in_straight_lines(sign):
    logarithm, values = Logarithm(3.0, 1.0, 10.0, sign), np.linspace(-50, 50, 201)
    z = logarithm.forward(values)
    inside = (sign * values >= -2) & (sign * values <= 7)
    assert z[inside] == pytest.approx(sign * np.log(sign * values[inside] + 3))
    assert np.diff(z)[[0, -1]] / 0.5 == pytest.approx([1, 0.1][:: int(sign)])
    assert logarithm.back(z) == pytest.approx(values)
    assert logarithm.back(torch.from_numpy(z)).numpy() == pytest.approx(values)


@pytest.mark.parametrize("floor", [0.0, 1e-9])
@pytest.mark.parametrize("bend", [lambda z: np.exp(0.7 * z) - 0.5, lambda z: z + 1.5])
def test_log_true_works_on_results_of_zero(bend, floor):
    def clipped(z):
        return np.maximum(bend(z), floor)

    outcome = evaluate_record(bent(clipped, log=True), Ridge(), Protocol(refit=False))
    assert outcome.metrics["rmse"] < 1.2 * error(bent(clipped, log=False))
    assert outcome.predictions["lower"].min() >= 0


@pytest.mark.parametrize("bend", [np.exp, lambda z: 100 - np.exp(z)], ids=["impurity", "purity"])
def test_training_finds_the_logarithm_of_a_skewed_quality(bend):
    assert error(bent(bend)) < 0.75 * error(bent(bend, log=False))


@pytest.mark.parametrize("seed", range(5))
def test_a_linear_plant_gets_no_logarithm_even_if_its_results_are_skewed(seed):
    random = np.random.default_rng(seed)
    x = np.exp(0.6 * wander(random, 2400, 3, 8))
    record = plant(random, x, x @ [1, 0.5, 0.2], every=6, noise=0.2)
    assert fit_sensor(Ridge(), record).model.scale.logarithm is None


def test_the_choice_does_not_depend_on_the_targets_unit():
    assert error(bent(lambda z: 1e-6 * np.exp(z) - 5)) == pytest.approx(
        1e-6 * error(bent(np.exp)), rel=1e-3
    )


def test_the_mean_stays_the_mean():
    record = bent(lambda z: np.exp(0.5 * z))
    said = fit_sensor(Mean(), record).predict(record.readings[-5:])
    assert said.prediction == pytest.approx(record.lab.values.mean(), rel=1e-3)
