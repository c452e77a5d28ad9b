"""Keeps intervals at their level, from the errors of the predictions as they were issued."""

from dataclasses import dataclass, field

import numpy as np

from softsensor.storage import Stored

_SCORES = 1000  # that the quantile is taken over: enough for the 99% level
_RECENT = 40  # results that the present size of the errors is judged by, to about 10%
_PRIOR = 6  # results that the filter's own variance counts for, so that the first cannot rule
_TRAINING = 8  # results that training counts for once live ones come: its errors are other fits'
_LARGEST = 25.0  # times the present variance: the most that one error counts for


@dataclass(frozen=True, eq=False)
class Calibration(Stored, id="calibration"):
    """Conformal scores, each an error over a spread that follows the recent errors."""

    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    recent: float = 1.0  # the mean of (error / the filter's spread)² over the last results
    usual: float = 1.0  # and over many
    live: int = 0  # results since training

    def inflation(self, waits: np.ndarray, gap: float) -> np.ndarray:
        """The factor on the filter's spread. It returns to the usual as the waits for a result
        outlast the usual gap."""
        memory = np.exp(waits / (-_RECENT * gap))
        return np.sqrt(self.usual + (self.recent - self.usual) * memory)

    def update(self, error: float, inflation: float, is_live: bool) -> "Calibration":
        """`error` is in units of the filter's spread, which was issued with this inflation."""
        square = min(max(error**2, 1e-6), _LARGEST * max(self.recent, self.usual))
        count = len(self.scores) + 1 + _PRIOR
        live = self.live + is_live
        memory = min(count, _RECENT, _TRAINING + live if live else count)
        return Calibration(
            np.concatenate([self.scores[1 - _SCORES :], [abs(error) / inflation]]),
            self.recent + (square - self.recent) / memory,
            self.usual + (square - self.usual) / count,
            live,
        )
