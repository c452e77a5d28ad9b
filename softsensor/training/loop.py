"""Runs a stack under Lightning's trainer. Importing this takes seconds."""

import copy
import inspect
import logging
import signal
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks import EarlyStopping, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from softsensor.errors import SoftSensorError, unknown_name
from softsensor.training.member import Checkpoint, History, Member
from softsensor.training.module import TrainingModule
from softsensor.training.network import own_random_state

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
logging.getLogger("lightning_fabric").setLevel(logging.ERROR)

LOG_SECONDS = 2.0  # between writes of the curves; TensorBoard itself looks every 5 s
LOG_MEMBERS = 100  # a larger stack waits longer in proportion, as a write takes longer
EAGER_KEYS = {"precision", "detect_anomaly"}  # these act within the passes that capture replays


class Listener(Protocol):
    """What hears of a stack's training."""

    checkpoint_seconds: float

    def advance(self) -> None:
        """An epoch has ended."""

    def save(self, checkpoints: list[Checkpoint]) -> None: ...

    def log_histories(self, histories: list[History]) -> None: ...

    def log_figures(self, step: int, figures: Mapping[str, float]) -> None:
        """Whatever a callback logs."""


class _Reporter(pl.Callback):
    """Hands over the curves and the checkpoints every so many seconds."""

    def __init__(self, listener: Listener, callbacks: list[pl.Callback]) -> None:
        self.listener, self.callbacks = listener, callbacks
        self.saved_at, self.logged_at = time.monotonic(), -np.inf
        self.on_sigterm = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        # Lightning's own handler would end the process with status 0.
        if signal.getsignal(signal.SIGTERM) is not self.on_sigterm:
            signal.signal(signal.SIGTERM, self.on_sigterm)
        known = [*module.curves.names, "val_loss"]
        stoppers = [each for each in self.callbacks if isinstance(each, EarlyStopping)]
        for stopper in stoppers if stoppers == self.callbacks else ():  # others may log more
            if stopper.monitor not in known:
                raise unknown_name("metric to monitor", stopper.monitor, known)
        # Lightning's counters go on from where a resumed run stopped.
        steps = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step
        steps.total.completed = int(module.moments["step"])

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Every callback has now seen the end of the last epoch."""
        if module.epochs_done == module.first_epoch:
            return
        self.listener.advance()
        now = time.monotonic()
        if now - self.logged_at >= LOG_SECONDS * max(1, len(module.members) / LOG_MEMBERS):
            self.listener.log_histories(module.curves.histories(module.epochs_done))
            self.logged_at = now
        if now - self.saved_at >= self.listener.checkpoint_seconds:
            states = {str(index): each.state_dict() for index, each in enumerate(self.callbacks)}
            checkpoints = module.checkpoints(finished=False)
            self.listener.save([replace(each, callbacks=states) for each in checkpoints])
            self.saved_at = time.monotonic()

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.listener.advance()
        self.checkpoints = module.checkpoints(finished=True)


class _CallbackLogger(Logger):
    """Passes on what callbacks log. The members' own curves go with their histories."""

    name, version = "softsensor", 0

    def __init__(self, listener: Listener, module: TrainingModule) -> None:
        super().__init__()
        self.listener, self.module = listener, module

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        own = {*self.module.curves.names, "val_loss", "epoch"}
        if others := {name: value for name, value in metrics.items() if name not in own}:
            self.listener.log_figures(step or 0, others)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        pass


def checked_keys(keys: dict[str, Any]) -> dict[str, Any]:
    """Refuses the keys of Lightning's trainer that could not do here what they say."""
    known = [*inspect.signature(pl.Trainer).parameters, "capture", "checkpoint_seconds"]
    for key in keys.keys() - known:
        raise unknown_name("key under trainer", key, known)
    devices = keys.get("devices", 1)
    one_device = devices == 1 or (isinstance(devices, list | tuple) and len(devices) == 1)
    if not one_device or keys.get("num_nodes", 1) != 1 or keys.get("strategy", "auto") != "auto":
        raise SoftSensorError(
            "A network trains on one device, so trainer.devices, num_nodes and strategy cannot "
            "spread it. Spread a sweep's jobs with workers= or a cluster."
        )
    if str(keys.get("precision", 32)) not in ("32", "32-true", "bf16-mixed"):
        raise SoftSensorError("trainer.precision must be 32 or bf16-mixed.")
    if type(epochs := keys.get("max_epochs", 1)) is not int or epochs < 1:
        raise SoftSensorError(f"trainer.max_epochs must be a whole number above zero: {epochs}.")
    if isinstance(most := keys.get("gradient_clip_val"), int | float) and most < 0:
        raise SoftSensorError(f"trainer.gradient_clip_val must be zero or more: {most}.")
    given = keys.get("callbacks", [])
    given = list(given.values()) if isinstance(given, Mapping) else given
    callbacks = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, pl.Callback) for each in callbacks):
        raise SoftSensorError(
            "Each of trainer.callbacks needs a _target_ that is a pytorch_lightning.Callback."
        )
    return keys | {"callbacks": callbacks} if "callbacks" in keys else keys


def train_stack(
    members: Sequence[Member],
    resumed: Sequence[Checkpoint],
    listener: Listener,
    accelerator: str,
    capture: bool,
    keys: dict[str, Any],
) -> list[Checkpoint]:
    """`keys` go to Lightning's trainer. Each stack gets its own copy of the callbacks."""
    keys = copy.deepcopy(keys)
    capture = capture and not EAGER_KEYS & keys.keys()
    module = TrainingModule(members, resumed, capture, whole_epochs=keys.keys() <= {"max_epochs"})
    callbacks = keys.pop("callbacks", [])
    for index, state in resumed[0].callbacks.items() if resumed else ():
        callbacks[int(index)].load_state_dict(state)
    reporter = _Reporter(listener, callbacks)

    def has(kind: type) -> bool:
        return any(isinstance(each, kind) for each in callbacks)

    defaults: dict[str, Any] = {
        "devices": 1,
        "plugins": [LightningEnvironment()],  # one process, also on Slurm
        "logger": bool(callbacks) and _CallbackLogger(listener, module),
        "num_sanity_val_steps": 0,
        "enable_checkpointing": has(CheckpointCallback),
        "enable_progress_bar": has(ProgressBar),
        "enable_model_summary": has(ModelSummary),
    }
    keys = defaults | keys | {"max_epochs": members[0].schedule.epochs}
    if members[0].validation is None or not module.automatic_optimization:
        keys["limit_val_batches"] = 0
    # A member that diverges is reported afterwards.
    with warnings.catch_warnings(), np.errstate(all="ignore"), own_random_state(accelerator):
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            trainer = pl.Trainer(accelerator=accelerator, callbacks=[reporter, *callbacks], **keys)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise SoftSensorError(f"Lightning refuses the trainer's keys: {error}") from error
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = module.epochs_done
        try:
            trainer.fit(module)
        except SystemExit as stop:
            if trainer.interrupted and isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        finally:
            module.steps.clear()  # they point back to the module, and hold much memory
    if not module.epochs_done:
        raise SoftSensorError("The trainer's keys allow no step of training.")
    return reporter.checkpoints
