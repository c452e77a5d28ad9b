"""A fully connected network on the labelled rows."""

from softsensor.models.neural.layers import row_mean
from softsensor.models.neural.quality_network import QualityNetwork, layer_sizes
from softsensor.training.network import Tensors


class SquaredErrorNetwork(QualityNetwork):
    """Minimises the mean of (f(x) - y)² over the labelled rows."""

    supervised = True

    def losses(self, batch: Tensors) -> Tensors:
        error = self.quality_mean(self.encoder(batch["x"])) - batch["y"]
        return {"quality": row_mean(error * error, batch["labelled"])}


class Fcnn(SquaredErrorNetwork, id="fcnn"):
    def __init__(self, inputs: int, widths: tuple[int, ...] | None) -> None:
        sizes = layer_sizes(inputs, widths)
        super().__init__((sizes[:-1], "tanh", "tanh"), ((*sizes[-2:], 1), "tanh", "linear"))
