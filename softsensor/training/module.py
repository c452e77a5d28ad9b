"""The LightningModule that trains a stack of any network."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from softsensor.training.feed import Feed, first_weights, row_count, validation_batch
from softsensor.training.member import Member, Tensors, Trained, stack
from softsensor.training.state import State, rate_at
from softsensor.training.tape import Repeated

VALIDATION_TILE = 8000  # members x rows at a time, to stay in the processor's cache
MOMENTS = ("exp_avg", "exp_avg_sq")


class StackModule(pl.LightningModule):
    """One Lightning step is one epoch of the stack, as Lightning's own step costs more than ours.

    All weights are views of one flat parameter, so that Adam is a single kernel. Adam works
    element by element, which keeps the members apart.
    """

    def __init__(self, members: Sequence[Member], states: Sequence[State] | None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members = members
        self.resumed = states
        self.network, self.schedule = members[0].network, members[0].schedule
        self.epoch = states[0].epoch if states else 0
        weights = self._saved("weights") or stack([first_weights(member) for member in members])
        self.shapes = {name: weight.shape for name, weight in weights.items()}
        size = sum(weight.numel() for weight in weights.values())
        # Whole vectors only: a scalar tail would round differently.
        self.flat = torch.nn.Parameter(torch.zeros(64 * math.ceil(size / 64)))
        self._fill(self.flat, weights)

    def _views(self, flat: Tensor) -> Tensors:
        sizes = [shape.numel() for shape in self.shapes.values()]
        parts = flat.detach()[: sum(sizes)].split(sizes)
        return {
            name: part.view(self.shapes[name])
            for name, part in zip(self.shapes, parts, strict=True)
        }

    def _fill(self, flat: Tensor, values: Tensors) -> None:
        views = self._views(flat)
        for name, value in values.items():
            views[name].copy_(value)

    def _saved(self, part: str) -> Tensors:
        running = [state.running[part] for state in self.resumed or () if state.running]
        return stack(running) if running else {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.rate = torch.zeros((), device=self.device)
        self.adam = torch.optim.AdamW(
            [self.flat],
            lr=self.rate,
            weight_decay=self.schedule.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )
        return self.adam

    def on_train_start(self) -> None:
        count, device = len(self.members), self.device
        self.feed = Feed(self.members, device)
        self.weights = {name: w.requires_grad_() for name, w in self._views(self.flat).items()}
        self.flat.grad = torch.zeros_like(self.flat)
        adam = self.adam.state[self.flat]
        adam["step"] = torch.tensor(float(self.epoch * self.feed.steps), device=device)
        for moment in MOMENTS:
            adam[moment] = torch.zeros_like(self.flat)
            self._fill(adam[moment], self._saved(moment))

        self.steps: dict[int, Repeated] = {}
        self.best = self.weights
        self.best_loss = torch.full((count,), torch.inf, device=device)
        self.best_epoch = torch.zeros(count, device=device)
        self.this_epoch = torch.zeros((), device=device)
        self.validate: Callable[[], None] = lambda: None
        if self.members[0].validation is not None:
            self.best = self._views(self.flat.detach().clone())
            batch = {name: v.to(device) for name, v in validation_batch(self.members).items()}
            self.validate = Repeated(partial(self._validate, batch), device)
        self._probe()
        if self.resumed:
            self._restore(self.resumed)

    @torch.no_grad()
    def _probe(self) -> None:
        """Finds the names of the figures, and makes the tensors that the steps write them to."""
        batch = self.feed.batches[next(self.feed.epoch(0))]
        weights = {name: weight[:1] for name, weight in self.weights.items()}
        batch = {name: values[:1] for name, values in batch.items()}
        self.terms = list(self.network.losses(weights, batch))
        self.names = [f"train/{term}" for term in self.terms]
        if self.members[0].validation is not None:
            self.names += [f"validation/{term}" for term in self.terms]
            self.names += list(self.network.diagnostics(weights, batch))
        self.figures = torch.zeros(len(self.names), len(self.members), device=self.device)
        self.history = self.figures.new_zeros(self.schedule.epochs, *self.figures.shape)
        self.weighting = self.figures.new_ones(len(self.terms), 1)
        self.final_weighting = self._weighting(self.schedule.epochs - 1).to(self.device)

    def _weighting(self, epoch: int) -> Tensor:
        weights = self.network.term_weights(epoch)
        return torch.tensor([[weights.get(term, 1.0)] for term in self.terms], dtype=torch.float32)

    def _restore(self, states: Sequence[State]) -> None:
        if self.best is not self.weights:
            for name, weight in stack([state.best.weights for state in states]).items():
                self.best[name].copy_(weight)
        for index, state in enumerate(states):
            self.best_loss[index] = state.best_loss
            self.best_epoch[index] = state.best.best_epoch
            history = np.stack([state.best.history[name] for name in self.names], axis=1)
            self.history[: self.epoch, :, index] = torch.from_numpy(history)

    def training_step(self, epoch: int) -> None:
        self.rate.fill_(rate_at(self.schedule, epoch))
        self.this_epoch.fill_(epoch)
        self.weighting.copy_(self._weighting(epoch))
        self.figures.zero_()
        with np.errstate(all="ignore"):  # a member that diverges is reported afterwards
            for width in self.feed.epoch(epoch):
                if width not in self.steps:
                    step = partial(self._step, self.feed.batches[width])
                    self.steps[width] = Repeated(step, self.device)
                self.steps[width]()
            self.validate()
        self.history[epoch] = self.figures
        self.epoch = epoch + 1

    def _step(self, batch: Tensors) -> None:
        losses = torch.stack(list(self.network.losses(self.weights, batch).values()))
        gradients = torch.autograd.grad(
            losses,
            list(self.weights.values()),
            self.weighting.expand_as(losses),
            materialize_grads=True,
        )
        assert self.flat.grad is not None
        used = self.flat.grad[: sum(gradient.numel() for gradient in gradients)]
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=used)
        torch.optim.AdamW.step(self.adam)  # past Lightning's wrapper
        self.figures[: len(losses)].add_(losses.detach(), alpha=1 / self.feed.steps)

    @torch.no_grad()
    def _validate(self, batch: Tensors) -> None:
        terms = len(self.terms)
        tile = len(self.members)
        if self.device.type == "cpu":
            tile = math.ceil(VALIDATION_TILE / row_count(batch))
        for start in range(0, len(self.members), tile):
            some = slice(start, start + tile)
            weights = {name: weight[some] for name, weight in self.weights.items()}
            rows = {name: values[some] for name, values in batch.items()}
            figures = self.network.losses(weights, rows) | self.network.diagnostics(weights, rows)
            self.figures[terms:, some] = torch.stack(list(figures.values()))
        first, *others = self.figures[terms : 2 * terms] * self.final_weighting
        loss = sum(others, first)  # in one order, whatever the stack's size
        better = loss < self.best_loss
        torch.where(better, loss, self.best_loss, out=self.best_loss)
        torch.where(better, self.this_epoch, self.best_epoch, out=self.best_epoch)
        for name, best in self.best.items():
            mask = better.view(-1, *[1] * (best.dim() - 1))
            torch.where(mask, self.weights[name], best, out=best)

    def on_train_end(self) -> None:
        self.final_states = self.states()
        self.steps.clear()  # they point back to this module, and hold much memory
        self.validate = lambda: None

    def states(self) -> list[State]:
        """Each member's state, as copies on the CPU."""
        parts = {"weights": self.weights}
        parts |= {moment: self._views(self.adam.state[self.flat][moment]) for moment in MOMENTS}
        figures = self.history[: self.epoch].cpu().numpy()
        weighting = self.final_weighting.cpu().numpy()[:, 0]
        rates = np.array([rate_at(self.schedule, epoch) for epoch in range(self.epoch)])
        validated = self.best is not self.weights
        states = []
        for index in range(len(self.members)):
            history = dict(zip(self.names, figures[:, :, index].T.copy(), strict=True))
            for split in ("train", "validation")[: 1 + validated]:
                terms = [history[f"{split}/{term}"] for term in self.terms]
                with np.errstate(all="ignore"):
                    history[f"{split}/total"] = weighting @ np.stack(terms)
            best_epoch = int(self.best_epoch[index]) if validated else self.epoch - 1
            loss = self.best_loss[index] if validated else history["train/total"][-1]
            best = Trained(_own(self.best, index), best_epoch, history | {"rate": rates})
            running = None
            if self.epoch < self.schedule.epochs:
                running = {part: _own(values, index) for part, values in parts.items()}
            states.append(State(self.epoch, best, float(loss), running))
        return states


def _own(stacked: Tensors, index: int) -> Tensors:
    return {name: values[index].detach().to("cpu", copy=True) for name, values in stacked.items()}
