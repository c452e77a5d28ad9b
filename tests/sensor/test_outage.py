from dataclasses import replace

import numpy as np
import pytest


def test_with_no_readings_at_all_the_prediction_is_the_labs_recent_level(ridge_sensor, new):
    """A transmitter has drifted, so the correction would be wrong for the training means."""
    readings, lab = new
    values = readings.values + np.array([0.0, 2.0, 0.0, 0.0])
    values[500:] = np.nan
    readings, lab = replace(readings, values=values), lab[lab.known < 1400]
    said = ridge_sensor.predict(readings, lab)
    assert said.prediction[520:] == pytest.approx(lab.values[-20:].mean(), abs=0.1)

    streamed = ridge_sensor.copy()
    streamed.advance(readings.times[:550], values[:550], lab)
    last = streamed.advance(readings.times[550:551], values[550:551])
    assert last.prediction == pytest.approx(said.prediction[550])
