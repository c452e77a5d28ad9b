"""A fully connected network on the labelled rows."""

from dataclasses import dataclass

from softsensor.models.neural.layers import row_mean
from softsensor.models.neural.quality_network import QualityNetwork
from softsensor.training.member import Tensors


@dataclass(frozen=True)
class Fcnn(QualityNetwork):
    supervised = True

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        error = self.quality_mean(weights, self.encoder(weights, batch["x"])) - batch["y"]
        return {"quality": row_mean(error * error, batch["labelled"])}
