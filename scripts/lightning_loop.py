"""The speed baseline for a sweep of any module: a plain Lightning loop, one network after another.

    python -m scripts.lightning_loop NETWORKS.pt

The file holds each network's class, settings, schedule and windows, which are cut already. The loop
validates after every epoch and keeps the best weights. It has no logger and no progress bar, and
it writes no file.
"""

import copy
import logging
import math
import pkgutil
import sys
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


class Regression(pl.LightningModule):
    def __init__(self, network: nn.Module, schedule: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.schedule = network, schedule
        self.best: tuple[float, object] = math.inf, None

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return functional.mse_loss(self.network(batch[0])[:, 0], batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def on_validation_end(self) -> None:
        if (loss := float(self.trainer.callback_metrics["val_loss"])) < self.best[0]:
            self.best = loss, copy.deepcopy(self.network.state_dict())

    def configure_optimizers(self) -> Any:
        given = self.schedule
        adam = torch.optim.AdamW(
            self.parameters(), given["rate"], weight_decay=given["weight_decay"]
        )
        return [adam], [torch.optim.lr_scheduler.CosineAnnealingLR(adam, given["epochs"])]


def main(path: str) -> None:
    torch.set_num_threads(1)
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    for each in torch.load(path):
        schedule, size = each["schedule"], each["schedule"]["batch_size"]
        trainer = pl.Trainer(
            accelerator="cpu",
            max_epochs=schedule["epochs"],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        trainer.fit(
            Regression(pkgutil.resolve_name(each["class"])(**each["settings"]), schedule),
            DataLoader(TensorDataset(*each["train"]), size, shuffle=True),
            DataLoader(TensorDataset(*each["validation"]), size),
        )


if __name__ == "__main__":
    main(sys.argv[1])
