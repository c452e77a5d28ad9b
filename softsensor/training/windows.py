"""The contract for any `nn.Module`, and its batches.

`forward(window)` maps cases x time x tags to each case's mean, or to its mean and variance. An
optional `losses(batch)` returns named terms. With `capturable = True`, a class says that it is
tensor code alone, with no random draw, so that its step may be replayed.
"""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from softsensor.errors import SoftSensorError
from softsensor.training.member import ORDER, VALIDATION, Member
from softsensor.training.network import Tensors, own_random_state

EPOCH_LABELS = 1024  # an epoch draws at most these, so that a long record still has many epochs
VALIDATION_LABELS = 512  # evenly spread; enough to rank the epochs
CUT_VALUES = 2**22  # the labels' windows are cut once if they hold no more than these


def predict(network: nn.Module, window: Tensor) -> tuple[Tensor, Tensor | None]:
    """The mean and, if the module gives one, the variance. Each has the shape (cases,)."""
    output = network(window.clone())  # it may write to its input
    parts = list(output) if isinstance(output, tuple | list) else [output]
    shapes = [tuple(getattr(part, "shape", ())) for part in parts]
    cases = window.shape[0]
    if len(parts) > 2 or any(
        shape[:1] != (cases,) or shape[1:] not in ((), (1,)) for shape in shapes
    ):
        raise SoftSensorError(
            f"{type(network).__name__}.forward must return one mean for each case, or the pair "
            f"(mean, variance). For {cases} cases it returned the shapes {shapes}."
        )
    mean, *variance = (part.flatten().float() for part in parts)
    return mean, variance[0] if variance else None


class WindowObjective:
    """A module's loss terms, in the form of a `StackedNetwork` of one member.

    They are its own `losses`. If it has none, or none that depends on the labels, `quality` is
    added: the mean squared error, or the Gaussian negative log-likelihood if it gives a variance.
    """

    def __init__(self, network: nn.Module, batch: Tensors) -> None:
        self.network = network.eval()
        with torch.no_grad():
            variance = predict(network, batch["window"])[1]
            if variance is not None and (variance < 0).any():
                raise SoftSensorError(
                    f"{type(network).__name__}.forward returned a negative variance. Pass it "
                    "through softplus or exp."
                )
            terms = []
            for y in (batch["y"], 2 * batch["y"] + batch["labelled"]):
                with own_random_state(y.device):
                    terms.append(self._own_losses(batch | {"y": y}))
        self.adds_quality = all(terms[0][name].equal(terms[1][name]) for name in terms[0])
        network.train()

    def _own_losses(self, batch: Tensors) -> Tensors:
        if not hasattr(self.network, "losses"):
            return {}
        terms = self.network.losses(batch)  # type: ignore[operator]
        if not isinstance(terms, dict) or not all(torch.is_tensor(t) for t in terms.values()):
            name = type(self.network).__name__
            raise SoftSensorError(f"{name}.losses must return a dictionary of named tensors.")
        # The mean of no rows is NaN, as when every row has a label. Such a term counts as zero.
        lacks_rows = batch["labelled"].all()
        return {
            name: torch.where(lacks_rows & term.mean().isnan(), 0.0, term.mean()).view(1)
            for name, term in terms.items()
        }

    def losses(self, batch: Tensors) -> Tensors:
        terms = self._own_losses(batch)
        if self.adds_quality:
            y, window = batch["y"], batch["window"]
            if hasattr(self.network, "losses"):  # otherwise every row has a label
                y, window = y[batch["labelled"]], window[batch["labelled"]]
            mean, variance = predict(self.network, window)
            if variance is None:
                gap = mean - y
                loss = (gap * gap).sum() / len(y)
            else:
                loss = functional.gaussian_nll_loss(mean, y, variance, full=True)
            terms["quality"] = terms["quality"] + loss if "quality" in terms else loss.view(1)
        return terms

    @torch.no_grad()
    def check_same(self, rebuilt: nn.Module, window: Tensor) -> None:
        """Refuses a module whose `forward` depends on something that a saved file would lose."""
        outputs = []
        for network in (self.network, rebuilt):
            with own_random_state(window.device):
                parts = predict(network.eval(), window)
            outputs.append(torch.cat([part for part in parts if part is not None]))
        if not torch.allclose(outputs[0], outputs[1], rtol=1e-3, atol=1e-4, equal_nan=True):
            raise SoftSensorError(
                f"{type(rebuilt).__name__}.forward depends on state that cannot be saved. Keep "
                "what it learns in parameters or buffers, and make those in __init__."
            )

    def term_weights(self, epoch: int) -> dict[str, float]:
        return {}

    def diagnostics(self, batch: Tensors) -> Tensors:
        return {}


class WindowLoader:
    """Cuts a long record's windows batch by batch, so memory does not grow as rows x window.

    The member's data holds the labelled `rows`, their labels `y`, and the `unlabelled` rows. A
    batch holds `window` (cases x time x tags), `y` (zero where there is none) and the mask
    `labelled`.

    An epoch is one pass over the labels. For a module with `losses`, each batch also has as many
    unlabelled rows as labelled ones.

    With `fixed`, batches of one size share their tensors, as a captured step requires.
    """

    def __init__(
        self, member: Member, network: nn.Module, device: torch.device, fixed: bool = False
    ) -> None:
        self.member, self.device, self.fixed = member, device, fixed
        self.batches: dict[int, Tensors] = {}  # by size
        self.semi_supervised = hasattr(network, "losses")
        self.steps = steps_per_epoch(len(member.train["rows"]), member.schedule.batch_size)
        self.cut, rows = None, member.train["rows"]
        if not self.semi_supervised and len(rows) * self._windows(rows[:1]).numel() <= CUT_VALUES:
            self.cut = self._windows(rows)
        self.held = list(self._validation()) if fixed and member.validation else None

    def epoch(self, epoch: int) -> Iterator[Tensors]:
        data, random = self.member.train, self.member.generator(ORDER, epoch)
        order = torch.randperm(len(data["rows"]), generator=random)[:EPOCH_LABELS]
        for labels in order.tensor_split(self.steps):
            batch = self._batch(data, labels, random)
            kept = self.batches.setdefault(len(labels), batch) if self.fixed else batch
            yield {name: kept[name].copy_(values) for name, values in batch.items()}

    def validation(self) -> Iterable[tuple[slice, Tensors, float]]:
        """Batches, each with the members that it is for and its share of their rows."""
        return self.held or self._validation()

    def _validation(self) -> Iterator[tuple[slice, Tensors, float]]:
        data, random = self.member.validation or {}, self.member.generator(VALIDATION)
        count = len(data["rows"])
        kept = torch.arange(0, count, math.ceil(count / VALIDATION_LABELS))
        for labels in kept.tensor_split(
            steps_per_epoch(len(kept), self.member.schedule.batch_size)
        ):
            yield slice(None), self._batch(data, labels, random), len(labels) / len(kept)

    def _batch(self, data: Tensors, labels: Tensor, random: torch.Generator) -> Tensors:
        rows, y = (data[name].index_select(0, labels) for name in ("rows", "y"))
        pool = data["unlabelled"]
        if self.semi_supervised and len(pool):
            rows = torch.cat([rows, pool[torch.randint(len(pool), rows.shape, generator=random)]])
            y = torch.cat([y, torch.zeros_like(y)])
        if self.cut is not None and data is self.member.train:
            window = self.cut.index_select(0, labels)
        else:
            window = self._windows(rows)
        batch = {"y": y, "window": window, "labelled": torch.arange(len(rows)) < len(labels)}
        return {name: values.to(self.device) for name, values in batch.items()}

    def _windows(self, rows: Tensor) -> Tensor:
        assert self.member.windows
        return self.member.windows(rows.numpy())


def steps_per_epoch(labels: int, batch_size: int | None) -> int:
    """The batches are of nearly equal size, as batch norm fails on a last one of a single case."""
    return math.ceil(min(labels, EPOCH_LABELS) / (batch_size or labels))
