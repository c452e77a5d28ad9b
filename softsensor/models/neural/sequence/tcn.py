"""A temporal convolutional network (Bai, Kolter and Koltun, 2018)."""

from torch import Tensor, nn
from torch.nn import functional

from softsensor.models.checks import check_positive
from softsensor.models.neural.sequence.downsampling import Downsample
from softsensor.storage import Stored


class Tcn(nn.Module, Stored, id="tcn"):
    """Residual causal convolutions: h ← h + GELU(conv(h)), and y = w · h(newest row) + b.

    The dilations are 1, k, k², ... for kernel size k, until the newest row sees all the others.
    """

    capturable = True

    def __init__(self, tags: int, window: int, steps: int, hidden: int, kernel: int) -> None:
        super().__init__()
        check_positive(hidden=hidden, **{"kernel - 1": kernel - 1})
        self.downsample, self.kernel = Downsample(window, steps), kernel
        self.embedding, self.head = nn.Linear(tags, hidden), nn.Linear(hidden, 1)
        self.blocks = nn.ModuleList([nn.Linear(kernel * hidden, hidden)])
        while kernel ** len(self.blocks) < self.downsample.steps:
            self.blocks.append(nn.Linear(kernel * hidden, hidden))
        self.padding = kernel ** len(self.blocks) - self.downsample.steps

    def forward(self, window: Tensor) -> Tensor:
        h = self.embedding(self.downsample(window).contiguous())
        if self.padding:
            h = functional.pad(h, (0, 0, self.padding, 0))
        for block in self.blocks:  # only every k-th output reaches the newest row's
            groups = h.unflatten(1, (-1, self.kernel))  # cases x outputs x k x hidden
            h = groups[:, :, -1] + functional.gelu(block(groups.flatten(2)))
        return self.head(h[:, 0])
