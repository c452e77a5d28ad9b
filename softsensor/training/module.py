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
from softsensor.training.curves import Curves
from softsensor.training.loader import StackedLoader, row_count
from softsensor.training.member import (
    NOISE,
    VALIDATION,
    Checkpoint,
    Member,
    Trained,
    first_tensors,
    stack,
)
from softsensor.training.network import (
    StackedNetwork,
    Tensors,
    assign,
    own_random_state,
    seed_device,
    tensors_of,
)
from softsensor.training.parameters import FlatParameters
from softsensor.training.windows import WindowLoader, WindowObjective

MOMENTS = ("exp_avg", "exp_avg_sq")


class TrainingModule(pl.LightningModule):
    """Trains `network`, which is a stack of members or any other module, and keeps each member's
    validation-best tensors.

    With `capture`, a stack's forward and backward passes are replayed. With `whole_epochs` too, so
    are those of a `capturable` module, and any network's epoch runs within one call from Lightning,
    whose own work for a step would take longer than a small network's. The results are the same.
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
        first = self._resumed("tensors") or first_tensors(members)
        self.network = members[0].architecture.build(tensors=first)
        self.saved_names = list(first)
        self.capture = capture and isinstance(self.network, StackedNetwork)
        self.automatic_optimization = not (capture and whole_epochs)
        self.steps: dict[Any, Callable[[], None]] = {}

    def _tensors(self) -> Tensors:
        """Those that a new module has. Any that `forward` has added are taken for a cache."""
        tensors = tensors_of(self.network)
        return {name: tensors[name] for name in self.saved_names}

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
            # A subclass, or a callback, may add what a replay would miss.
            is_capturable = vars(type(self.network)).get("capturable", False)
            self.capture = is_capturable and not self.automatic_optimization and self.rate.is_cpu
            self.loader = WindowLoader(self.members[0], self.network, self.device, self.capture)
            batch = next(self.loader.epoch(0))
            self.objective = WindowObjective(self.network, batch)
        self._allocate(batch)
        self.gradient = self.flat.grad.clone() if self.automatic_optimization else self.flat.grad
        self.moments = self.adam.state[self.flat.values]
        self.moments["step"] = self.rate.new_tensor(self.resumed[0].steps if self.resumed else 0)
        for moment in MOMENTS:
            self.moments[moment] = self.flat.joined(self._resumed(moment))
        update = partial(torch.optim.AdamW.step, self.adam)
        self.steps["adam"] = CapturedStep(update, [self.flat.values, *self.moments.values()])
        self.steps["validation"] = CapturedStep(self._validate, [self.validation_sums])
        self.best = self._copy(stack([each.best.tensors for each in self.resumed] or [{}]))
        for index, checkpoint in enumerate(self.resumed):
            self.curves.restore(index, checkpoint)

    @torch.no_grad()
    def _allocate(self, batch: Tensors) -> None:
        """Finds the names of the figures, and makes the tensors that the steps add them to."""
        self.network.eval()
        self.terms = list(self.objective.losses(batch))
        diagnostics = list(self.objective.diagnostics(batch))
        self.network.train()
        count, terms = len(self.members), len(self.terms)
        self.train_sums = torch.zeros(terms, count, device=self.device)
        self.validation_sums = torch.zeros(terms + len(diagnostics), count, device=self.device)
        self.weighting = torch.ones(terms, 1, device=self.device)
        validated = diagnostics if self.members[0].validation is not None else None
        epochs = self.schedule.epochs
        self.curves = Curves(self.terms, validated, self._weighting(epochs - 1), epochs, count)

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
            seed_device(self.device, self.members[0].seed_for(NOISE, self.current_epoch))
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
            self._gradient_step(batch)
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

    def _gradient_step(self, batch: Tensors) -> None:
        """The loader has one set of tensors for each width, so each width has its own capture."""
        if (width := row_count(batch)) not in self.steps:
            step = partial(self._differentiate, batch)
            written = [self.gradient, self.train_sums, *self.network.buffers()]
            self.steps[width] = CapturedStep(step, written)
        self.steps[width]()

    def _differentiate(self, batch: Tensors) -> None:
        losses, inputs = self._losses(batch), list(self.flat.parameters.values())
        weighting = self.weighting.expand_as(losses)
        parts = torch.autograd.grad(losses, inputs, weighting, materialize_grads=True)
        torch.cat([part.reshape(-1) for part in parts], out=self.gradient[: self.flat.size])

    def _run_epoch(self) -> None:
        for batch in self.loader.epoch(self.current_epoch):
            if self.capture:
                self._gradient_step(batch)
            else:
                self.flat.zero_grad()
                self._losses(batch).backward(self.weighting)
            self.steps["adam"]()
        self.steps_done = self.loader.steps
        self._record_training()
        if self.curves.validation:
            self.validation_step()

    def on_train_batch_end(self, *args: Any) -> None:
        if self.automatic_optimization:
            self._record_training()

    def _record_training(self) -> None:
        means = self.train_sums.cpu().numpy() / self.steps_done
        self.curves.add_training(self.current_epoch, means, float(self.adam.param_groups[0]["lr"]))
        if self.trainer.is_last_batch:
            self._log(self.curves.training)

    @torch.no_grad()
    def _validate(self) -> None:
        self.network.eval()
        self.validation_sums.zero_()
        whole = {name: tensor.detach() for name, tensor in self._tensors().items()}
        for some, batch, share in self.loader.validation():
            if len(self.members) > 1:
                assign(self.network, {name: tensor[some] for name, tensor in whole.items()})
            figures = self.objective.losses(batch) | self.objective.diagnostics(batch)
            self.validation_sums[:, some].add_(torch.stack(list(figures.values())), alpha=share)
        if len(self.members) > 1:
            assign(self.network, whole)
        self.network.train()

    def validation_step(self, *args: Any) -> None:
        if self.trainer.sanity_checking:
            return
        if self.capture:
            self.steps["validation"]()
        else:
            with own_random_state(self.device):  # the same noise in every epoch
                seed_device(self.device, self.members[0].seed_for(VALIDATION))
                self._validate()
        better = self.curves.add_validation(self.current_epoch, self.validation_sums.cpu().numpy())
        if better.any():
            self._keep(better)
        self._log(self.curves.validation)

    def _keep(self, better: np.ndarray) -> None:
        """Takes the present tensors of these members as their best."""
        tensors = self._tensors()
        if better.all() or not self.best:
            self.best = self._copy(tensors)
            return
        members = torch.from_numpy(np.flatnonzero(better)).to(self.device)
        for name, best in self.best.items():
            best.index_copy_(0, members, tensors[name].detach().index_select(0, members))

    def _log(self, names: list[str]) -> None:
        if self.automatic_optimization:  # otherwise there is no callback or logger of the user's
            figures = self.curves.means(self.current_epoch, names)
            self.log_dict(figures, on_step=False, on_epoch=True, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self.epochs_done = self.current_epoch + 1
        self.rate.fill_(self.schedule.rate_at(self.epochs_done))

    def on_train_end(self) -> None:
        if isinstance(self.objective, WindowObjective):
            rebuilt = self.members[0].architecture.build(tensors=self._copy(self._tensors()))
            self.objective.check_same(rebuilt.to(self.device), next(self.loader.epoch(0))["window"])

    def checkpoints(self, finished: bool) -> list[Checkpoint]:
        """Each member's state, as copies on the CPU."""

        def own(tensors: Tensors, index: int) -> Tensors:
            if len(self.members) > 1:
                tensors = {name: tensor[index : index + 1] for name, tensor in tensors.items()}
            return {name: t.detach().to("cpu", copy=True) for name, t in tensors.items()}

        parts = {moment: self.flat.split(self.moments[moment]) for moment in MOMENTS}
        parts["tensors"] = self._tensors()
        steps, checkpoints = int(self.moments["step"]), []
        for index, history in enumerate(self.curves.histories(self.epochs_done)):
            tensors, epoch = self.best, int(self.curves.best_epoch[index])
            loss = self.curves.best_loss[index]
            if finished and np.isnan(history.get("validation/total", math.nan)).all():
                tensors, epoch = parts["tensors"], self.epochs_done - 1
                loss = history["train/total"][-1]
            best = Trained(own(tensors, index), epoch, history)
            running = None if finished else {key: own(part, index) for key, part in parts.items()}
            checkpoints.append(Checkpoint(self.epochs_done, steps, best, float(loss), running))
        return checkpoints


class _Epoch:
    """The batches of the trainer's present epoch."""

    def __init__(self, module: TrainingModule) -> None:
        self.module = module

    def __len__(self) -> int:
        return self.module.loader.steps

    def __iter__(self) -> Iterator[Tensors]:
        return self.module.loader.epoch(self.module.current_epoch)
