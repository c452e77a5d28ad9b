"""A transformer encoder (Vaswani et al., 2017)."""

import torch
from torch import Tensor, nn

from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.neural.sequence.downsampling import Downsample
from softsensor.storage import Stored


class Transformer(nn.Module, Stored, id="transformer"):
    """Each row is a token with a learnt position. y = w · h(newest row) + b."""

    def __init__(
        self,
        tags: int,
        window: int,
        steps: int,
        hidden: int,
        layers: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        check_positive(hidden=hidden, layers=layers, heads=heads)
        check_from_zero(1, dropout=dropout)
        self.downsample = Downsample(window, steps)
        self.embedding, self.head = nn.Linear(tags, hidden), nn.Linear(hidden, 1)
        self.positions = nn.Parameter(torch.randn(self.downsample.steps, hidden) / 2)
        sizes = hidden, heads, 2 * hidden, dropout
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(*sizes, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
        )

    def forward(self, window: Tensor) -> Tensor:
        tokens = self.embedding(self.downsample(window)) + self.positions  # cases x steps x hidden
        return self.head(self.layers(tokens)[:, -1])
