"""Bounds the length of the sequence, and with it the cost of a step."""

from torch import Tensor, nn

from softsensor.models.checks import check_positive
from softsensor.preprocessing.lags import lag_averages


class Downsample(nn.Module):
    """Averages cases x window x tags to at most `steps` rows, the newest over the fewest."""

    averages: Tensor

    def __init__(self, window: int, steps: int) -> None:
        super().__init__()
        check_positive(steps=steps)
        self.register_buffer("averages", lag_averages(window, steps)[0].flip(0))
        self.steps = len(self.averages)

    def forward(self, window: Tensor) -> Tensor:
        return (window.mT.contiguous() @ self.averages.T).mT  # one product, not one for each case
