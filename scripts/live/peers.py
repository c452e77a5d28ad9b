"""What an engineer would try: ridge, PLS or boosted trees, with a bias filter on the lab results.

They use scikit-learn alone. Its HistGradientBoostingRegressor stands for LightGBM.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.base import BaseEstimator
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from softsensor.data.record import Readings, Record
from softsensor.evaluation.metrics import rmse
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import last_known, thinned

ROWS, GAINS = (1, 20), (0.0, 0.3, 1.0)


def best_peer(record: Record, protocol: Protocol, fraction: float) -> tuple[float, str]:
    """The least test RMSE and whose it is. Choosing by the test score flatters the peers."""
    record = record.paper if protocol.paper and record.paper else record
    record = replace(record, readings=_filled(record))
    kept, test = thinned(record, fraction), record.lab[record.lab.sampled >= record.test_start]
    trained = (kept.sampled < record.test_start) & (kept.known <= record.test_start)
    scores = []
    for rows in ROWS[:1] if protocol.paper else ROWS:
        x, x_test = _inputs(record, kept.sampled, rows), _inputs(record, test.sampled, rows)
        for name, model in _models(int(trained.sum()), x.shape[1]):
            model.fit(x[trained], kept.values[trained])
            errors, prediction = kept.values - model.predict(x), model.predict(x_test)
            for gain in GAINS if protocol.feedback else GAINS[:1]:
                bias = replace(kept, values=lfilter([gain], [1, gain - 1], errors))
                error = rmse(test.values, prediction + last_known(bias, test.sampled))
                scores.append((error, f"{name}, {rows} rows, gain {gain:g}"))
    return min(scores)


def _filled(record: Record) -> Readings:
    """A missing reading is the tag's last one, or else its mean before the held-out period."""
    table = pd.DataFrame(record.readings.values)
    means = table[record.readings.times < record.test_start].mean().fillna(0.0)
    return replace(record.readings, values=table.ffill().fillna(means).to_numpy())


def _inputs(record: Record, times: np.ndarray, rows: int) -> np.ndarray:
    last = record.readings.times.searchsorted(times, "right") - 1
    return record.readings.values[(last[:, None] - np.arange(rows)).clip(0)].reshape(len(last), -1)


def _models(labels: int, columns: int) -> Iterator[tuple[str, BaseEstimator]]:
    yield "ridge", make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 17)))
    components = [count for count in (1, 2, 3, 5, 8, 12) if count <= min(columns, labels // 2)]
    grid = {"n_components": components}
    yield "PLS", GridSearchCV(PLSRegression(), grid, scoring="neg_mean_squared_error", cv=4)
    leaf = int(np.clip(labels // 20, 3, 20))
    yield "trees", HistGradientBoostingRegressor(min_samples_leaf=leaf, max_bins=63, random_state=0)
