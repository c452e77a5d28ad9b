"""The journal of lab results keeps few of its states, and no prediction shows that."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.live.plants import plant, wander
from softsensor.models.gp.residual import Residual
from softsensor.sensor.feedback import journal
from softsensor.sensor.feedback.model import VALUE, FeedbackModel
from tests.sensor.test_feedback import split


@pytest.mark.parametrize("delay", [1, 30])
def test_dropping_states_changes_no_prediction(monkeypatch, delay):
    random = np.random.default_rng(0)
    x = wander(random, 1000, 3, 8)
    record = plant(random, x, x[:, 0] - 0.6 * x[:, 1], every=1, noise=0.15)
    row = record.readings.times[1] - record.readings.times[0]
    lab = replace(record.lab, known=record.lab.sampled + delay * row)
    fitted, readings, lab = split(replace(record, lab=lab, lab_delay=delay * row), 300)

    def run():
        sensor = fitted.copy()
        first = sensor.advance(readings.times[:600], readings.values[:600], lab)
        assert sensor.add_lab(lab.sampled[200], lab.values[200] + 0.2) == "used"
        assert sensor.withdraw_lab(lab.sampled[400])
        second = sensor.advance(readings.times[600:], readings.values[600:])
        kept = sum(state is not None for state in sensor.corrector.feedback._states)
        return np.concatenate([first.upper, second.upper]), kept

    thinned, few = run()
    monkeypatch.setattr(journal, "_RECENT", 10**6)
    whole, many = run()
    np.testing.assert_array_equal(thinned, whole)
    assert few < delay + 20 and journal.JOURNAL <= many < journal.JOURNAL + 100


def test_a_copy_and_its_original_each_keep_their_own_results():
    """They share the array that the journal grows in, until one of them adds to it."""
    original = journal.Feedback.start(FeedbackModel(Residual(0.1, drift=1.0), False, 1.0), 0, 0)

    def add(feedback, step, value):
        feedback.add(np.full((1, 3), step), np.array([[value, 0, 0, np.nan, np.nan, np.nan]]))

    add(original, 1, 1.0)
    twin = original.copy()
    for step in range(2, 80):
        add(original, step, 2.0)
        add(twin, step, 3.0)
    assert original.journal[:, VALUE].tolist() == [1.0] + [2.0] * 78
    assert twin.journal[:, VALUE].tolist() == [1.0] + [3.0] * 78
