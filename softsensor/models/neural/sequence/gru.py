"""Gated recurrent units (Cho et al., 2014)."""

from torch import Tensor, nn

from softsensor.models.checks import check_positive
from softsensor.models.neural.sequence.downsampling import Downsample
from softsensor.storage import Stored


class Gru(nn.Module, Stored, id="gru"):
    """y = w · h + b, where h is the last layer's state after the newest row."""

    capturable = True

    def __init__(self, tags: int, window: int, steps: int, hidden: int, layers: int) -> None:
        super().__init__()
        check_positive(hidden=hidden, layers=layers)
        self.downsample = Downsample(window, steps)
        self.gru = nn.GRU(tags, hidden, layers, batch_first=True)
        self.head = nn.Linear(hidden, 1)

    def forward(self, window: Tensor) -> Tensor:
        states, _ = self.gru(self.downsample(window))  # cases x steps x hidden
        return self.head(states[:, -1])
