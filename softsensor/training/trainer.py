"""The settings under `trainer`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from softsensor.errors import SoftSensorError, unknown_name
from softsensor.training.member import Member

ACCELERATORS = ("auto", "cpu", "gpu")


class Trainer:
    """Any further keys go to Lightning's `Trainer`.

    `callbacks` may be one callback, a list, or a mapping from names to callbacks.
    """

    def __init__(
        self,
        accelerator: str = "auto",
        checkpoint_seconds: float = 10.0,
        capture: bool = True,
        **keys: Any,
    ) -> None:
        keys.pop("name", None)
        if accelerator not in ACCELERATORS:
            raise unknown_name("accelerator", accelerator, ACCELERATORS)
        self.accelerator, self.checkpoint_seconds = accelerator, checkpoint_seconds
        self.capture = capture
        self.keys = {key: value for key, value in keys.items() if value is not None}
        if self.keys:
            from softsensor.training.loop import checked_keys  # Lightning is slow to import

            self.keys = checked_keys(self.keys)

    def device(self) -> str:
        if self.accelerator != "cpu" and torch.cuda.is_available():
            return "gpu"
        if self.accelerator == "gpu":
            raise SoftSensorError(
                "trainer=gpu needs a CUDA GPU, and PyTorch finds none here. Use trainer=cpu."
            )
        return "cpu"

    def scheduled(self, member: Member) -> Member:
        """`max_epochs` replaces the model's epochs. The warm-up and the cosine scale with it."""
        old = member.schedule
        epochs = self.keys.get("max_epochs", old.epochs)
        epochs = min(epochs, old.epochs) if member.pretraining else epochs
        warmup = round(old.warmup * epochs / old.epochs)
        return replace(member, schedule=replace(old, epochs=epochs, warmup=warmup))

    def identity(self) -> str:
        """What of these settings changes a trained network."""
        return repr(_described(self.keys))


def _described(value: Any) -> Any:
    """An object, such as a callback, is described by its class and its simple attributes."""
    if isinstance(value, Mapping):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if hasattr(value, "__dict__"):
        simple = {k: v for k, v in vars(value).items() if isinstance(v, int | float | str)}
        return type(value).__qualname__, simple
    return value
