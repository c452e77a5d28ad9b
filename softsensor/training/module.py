"""The LightningModule that trains any network."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from softsensor.errors import SoftSensorError
from softsensor.training.capture.step import CapturedStep
from softsensor.training.loader import StackedLoader, row_count
from softsensor.training.member import NOISE, VALIDATION, Checkpoint, Member, Trained, stack
from softsensor.training.network import (
    StackedNetwork,
    Tensors,
    assign,
    own_random_state,
    tensors_of,
)
from softsensor.training.parameters import FlatParameters
from softsensor.training.windows import WindowLoader, WindowObjective

MOMENTS = ("exp_avg", "exp_avg_sq")


class TrainingModule(pl.LightningModule):
    """Trains `network`, which is a stack of members or any other module, and keeps each member's
    validation-best tensors.

    With `capture`, a stack's forward and backward passes are replayed. With `whole_epochs` too,
    an epoch's steps run within one call from Lightning, whose own work for a step would take
    longer than a small network's. The results are the same.
    """

    def __init__(
        self,
        members: Sequence[Member],
        resumed: Sequence[Checkpoint] = (),
        capture: bool = True,
        whole_epochs: bool = True,
    ) -> None:
        super().__init__()
        self.members, self.resumed, self.schedule = members, resumed, members[0].schedule
        self.first_epoch = self.epochs_done = resumed[0].epoch if resumed else 0
        self.network = members[0].untrained()
        first = self._resumed("tensors") or stack([tensors_of(m.untrained()) for m in members])
        assign(self.network, first)
        self.capture = capture and isinstance(self.network, StackedNetwork)
        self.automatic_optimization = not (self.capture and whole_epochs)
        self.steps: dict[Any, Callable[[], None]] = {}

    def _resumed(self, part: str) -> Tensors:
        running = [checkpoint.running[part] for checkpoint in self.resumed if checkpoint.running]
        return stack(running) if running else {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.flat = FlatParameters(self.network, len(self.members))
        self.rate = torch.tensor(self.schedule.rate_at(self.epochs_done), device=self.device)
        self.adam = torch.optim.AdamW(
            [self.flat.values],
            lr=self.rate,
            weight_decay=self.schedule.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )
        return self.adam

    def on_fit_start(self) -> None:
        self.loader: StackedLoader | WindowLoader
        self.objective: Any
        if isinstance(self.network, StackedNetwork):
            self.loader = StackedLoader(self.members, self.network, self.device)
            batch = next(self.loader.epoch(0))
            vars(self)["objective"] = self.network  # not as a second submodule
        else:
            self.loader = WindowLoader(self.members[0], self.network, self.device)
            batch = next(self.loader.epoch(0))
            self.objective = WindowObjective(self.network, batch)
        self._allocate(batch)
        self.gradient = self.flat.grad.clone() if self.automatic_optimization else self.flat.grad
        self.moments = self.adam.state[self.flat.values]
        self.moments["step"] = self.rate.new_tensor(self.resumed[0].steps if self.resumed else 0)
        for moment in MOMENTS:
            self.moments[moment] = self.flat.joined(self._resumed(moment))
        self.best = self._copy(stack([each.best.tensors for each in self.resumed or ()] or [{}]))
        for index, checkpoint in enumerate(self.resumed):
            self.best_loss[index] = checkpoint.best_loss
            self.best_epoch[index] = checkpoint.best.best_epoch
            for name, curves in zip(self.names, self.history, strict=True):
                curves[: self.epochs_done, index] = checkpoint.best.history[name]

    @torch.no_grad()
    def _allocate(self, batch: Tensors) -> None:
        """Finds the names of the figures, and makes the tensors that the steps add them to."""
        self.network.eval()
        self.terms = list(self.objective.losses(batch))
        self.names = [f"train/{term}" for term in (*self.terms, "total")] + ["rate"]
        diagnostics = list(self.objective.diagnostics(batch))
        self.network.train()
        if self.members[0].validation is not None:
            self.names += [f"validation/{term}" for term in (*self.terms, "total")] + diagnostics
        count, terms = len(self.members), len(self.terms)
        self.train_sums = torch.zeros(terms, count, device=self.device)
        self.validation_sums = torch.zeros(terms + len(diagnostics), count, device=self.device)
        self.weighting = torch.ones(terms, 1, device=self.device)
        self.final_weighting = self._weighting(self.schedule.epochs - 1)
        self.history = np.full((len(self.names), self.schedule.epochs, count), np.nan, np.float32)
        self.best_loss, self.best_epoch = np.full(count, np.inf), np.zeros(count, int)

    def _weighting(self, epoch: int) -> np.ndarray:
        weights = self.objective.term_weights(epoch)
        return np.array([[weights.get(term, 1.0)] for term in self.terms], np.float32)

    def _copy(self, tensors: Tensors) -> Tensors:
        return {name: t.detach().to(self.device, copy=True) for name, t in tensors.items()}

    def train_dataloader(self) -> Any:
        return _Epoch(self) if self.automatic_optimization else range(1)

    def val_dataloader(self) -> Any:
        return range(1)  # one call, as each member has rows of its own

    def on_train_epoch_start(self) -> None:
        if not isinstance(self.network, StackedNetwork):  # for dropout and the like
            torch.manual_seed(self.members[0].seed_for(NOISE, self.current_epoch))
        self.weighting.copy_(torch.from_numpy(self._weighting(self.current_epoch)))
        self.train_sums.zero_()
        self.steps_done = 0

    def training_step(self, batch: Tensors) -> Tensor | None:
        if not self.automatic_optimization:
            self._run_epoch()
            return None
        self.steps_done += 1
        if self.capture:
            before = self.train_sums.clone()
            self._gradient_step(batch)()
            return ((self.train_sums - before) * self.weighting).sum()
        return (self._losses(batch) * self.weighting).sum()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.capture:
            self.flat.grad.add_(self.gradient, alpha=1 / self.trainer.accumulate_grad_batches)
        else:
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, *args: Any) -> None:
        self.flat.zero_grad()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        if gradient_clip_val and gradient_clip_algorithm == "value":
            self.flat.grad.clamp_(-gradient_clip_val, gradient_clip_val)
        elif gradient_clip_val:
            self.flat.clip_each_norm(gradient_clip_val)

    def _losses(self, batch: Tensors) -> Tensor:
        """Terms x members."""
        terms = self.objective.losses(batch)
        if list(terms) != self.terms:
            raise SoftSensorError(f"losses must always return {self.terms}, not {list(terms)}.")
        losses = torch.stack(list(terms.values()))
        self.train_sums.add_(losses.detach())
        return losses

    def _gradient_step(self, batch: Tensors) -> Callable[[], None]:
        def differentiate() -> None:
            losses, inputs = self._losses(batch), list(self.flat.parameters.values())
            weighting = self.weighting.expand_as(losses)
            parts = torch.autograd.grad(losses, inputs, weighting, materialize_grads=True)
            torch.cat([part.reshape(-1) for part in parts], out=self.gradient[: self.flat.size])

        if (width := row_count(batch)) not in self.steps:
            self.steps[width] = CapturedStep(differentiate, [self.gradient, self.train_sums])
        return self.steps[width]

    def _run_epoch(self) -> None:
        if "adam" not in self.steps:
            step = partial(torch.optim.AdamW.step, self.adam)
            self.steps["adam"] = CapturedStep(step, [self.flat.values, *self.moments.values()])
        update, differentiate, last = self.steps["adam"], None, None
        for batch in self.loader.epoch(self.current_epoch):
            if batch is not last:
                differentiate, last = self._gradient_step(batch), batch
            differentiate()  # type: ignore[misc]
            update()
        self.steps_done = self.loader.steps
        self._record_training()
        if self.members[0].validation is not None:
            self.validation_step()

    def on_train_batch_end(self, *args: Any) -> None:
        if self.automatic_optimization:
            self._record_training()

    def _record_training(self) -> None:
        means = self.train_sums.cpu().numpy() / self.steps_done
        row = self.history[:, self.current_epoch]
        row[: len(means)], row[len(means)] = means, self._total(means)
        row[len(means) + 1] = float(self.adam.param_groups[0]["lr"])
        if self.automatic_optimization and self.trainer.is_last_batch:
            self._log(self.names[: len(means) + 2])

    def _total(self, terms: np.ndarray) -> np.ndarray:
        return sum(terms * self.final_weighting)  # in one order, whatever the stack's size

    @torch.no_grad()
    def _validate(self) -> None:
        self.validation_sums.zero_()
        whole = {name: tensor.detach() for name, tensor in tensors_of(self.network).items()}
        for some, batch, share in self.loader.validation():
            if len(self.members) > 1:
                assign(self.network, {name: tensor[some] for name, tensor in whole.items()})
            figures = self.objective.losses(batch) | self.objective.diagnostics(batch)
            self.validation_sums[:, some].add_(torch.stack(list(figures.values())), alpha=share)
        if len(self.members) > 1:
            assign(self.network, whole)

    def validation_step(self, *args: Any) -> None:
        if self.trainer.sanity_checking:
            return
        if self.capture:
            step = CapturedStep(self._validate, [self.validation_sums])
            self.steps.setdefault("validation", step)()
        else:
            with own_random_state(self.device):  # the same noise in every epoch
                torch.manual_seed(self.members[0].seed_for(VALIDATION))
                self._validate()
        figures, terms = self.validation_sums.cpu().numpy(), len(self.terms)
        loss = self._total(figures[:terms])
        self.history[terms + 2 :, self.current_epoch] = np.insert(figures, terms, loss, axis=0)
        if (better := loss < self.best_loss).any():
            self.best_loss[better], self.best_epoch[better] = loss[better], self.current_epoch
            self._keep(better)
        if self.automatic_optimization:
            self._log(self.names[terms + 2 :])

    def _keep(self, better: np.ndarray) -> None:
        """Takes the present tensors of these members as their best."""
        tensors = tensors_of(self.network)
        if better.all() or not self.best:
            self.best = self._copy(tensors)
            return
        members = torch.from_numpy(np.flatnonzero(better)).to(self.device)
        for name, best in self.best.items():
            best.index_copy_(0, members, tensors[name].detach().index_select(0, members))

    def _log(self, names: list[str]) -> None:
        """For callbacks. `val_loss` is the training loss if there are no validation rows."""
        means = dict(zip(self.names, self.history[:, self.current_epoch].mean(1), strict=True))
        figures = {name: float(means[name]) for name in names}
        if (chosen_by := _chosen_by(self.names)) in figures:
            figures["val_loss"] = figures[chosen_by]
        self.log_dict(figures, on_step=False, on_epoch=True, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self.epochs_done = self.current_epoch + 1
        self.rate.fill_(self.schedule.rate_at(self.epochs_done))

    def histories(self) -> list[dict[str, np.ndarray]]:
        curves = self.history[:, : self.epochs_done].transpose(2, 0, 1).copy()
        return [dict(zip(self.names, each, strict=True)) for each in curves]

    def checkpoints(self, finished: bool) -> list[Checkpoint]:
        """Each member's state, as copies on the CPU."""

        def own(tensors: Tensors, index: int) -> Tensors:
            if len(self.members) > 1:
                tensors = {name: tensor[index : index + 1] for name, tensor in tensors.items()}
            return {name: t.detach().to("cpu", copy=True) for name, t in tensors.items()}

        parts = {moment: self.flat.split(self.moments[moment]) for moment in MOMENTS}
        parts["tensors"] = tensors_of(self.network)
        steps, checkpoints = int(self.moments["step"]), []
        for index, history in enumerate(self.histories()):
            tensors, epoch, loss = self.best, int(self.best_epoch[index]), self.best_loss[index]
            if finished and np.isnan(history.get("validation/total", math.nan)).all():
                tensors, epoch = parts["tensors"], self.epochs_done - 1
                loss = history["train/total"][-1]
            best = Trained(own(tensors, index), epoch, history)
            running = None if finished else {key: own(part, index) for key, part in parts.items()}
            checkpoints.append(Checkpoint(self.epochs_done, steps, best, float(loss), running))
        return checkpoints


def _chosen_by(names: list[str]) -> str:
    return "validation/total" if "validation/total" in names else "train/total"


class _Epoch:
    """The batches of the trainer's present epoch."""

    def __init__(self, module: TrainingModule) -> None:
        self.module = module

    def __len__(self) -> int:
        return self.module.loader.steps

    def __iter__(self) -> Iterator[Tensors]:
        return self.module.loader.epoch(self.module.current_epoch)
