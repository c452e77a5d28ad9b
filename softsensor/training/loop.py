"""Runs a stack under a Lightning trainer. Importing this takes seconds."""

import logging
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment

from softsensor.training.member import Member
from softsensor.training.module import StackModule
from softsensor.training.state import State

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
logging.getLogger("lightning_fabric").setLevel(logging.ERROR)


class _Watcher(pl.Callback):
    """Reports progress, and hands over the members' states every so many seconds."""

    def __init__(
        self, seconds: float, save: Callable[[list[State]], None], advance: Callable[[], None]
    ) -> None:
        self.seconds, self.save, self.advance = seconds, save, advance
        self.saved_at = time.monotonic()
        self.on_sigterm = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        # Lightning's own handler would end the process with status 0.
        if signal.getsignal(signal.SIGTERM) is not self.on_sigterm:
            signal.signal(signal.SIGTERM, self.on_sigterm)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self.advance()
        if time.monotonic() - self.saved_at >= self.seconds:
            self.save(module.states())
            self.saved_at = time.monotonic()


def train_stack(
    members: Sequence[Member],
    states: Sequence[State] | None,
    accelerator: str,
    checkpoint_seconds: float,
    save: Callable[[list[State]], None],
    advance: Callable[[], None],
) -> list[State]:
    module = StackModule(members, states)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = pl.Trainer(
            accelerator=accelerator,
            devices=1,
            max_epochs=1,
            callbacks=[_Watcher(checkpoint_seconds, save, advance)],
            plugins=[LightningEnvironment()],  # one process, also on Slurm
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module, train_dataloaders=range(module.epoch, module.schedule.epochs))
        except SystemExit as stop:
            if trainer.interrupted and isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
    return module.final_states
