"""The contract for any `nn.Module`, and its batches.

`forward(window)` maps cases x time x tags to each case's mean, or to its mean and variance. An
optional `losses(batch)` returns named terms.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from softsensor.errors import SoftSensorError
from softsensor.training.member import ORDER, VALIDATION, Member
from softsensor.training.network import Tensors, own_random_state

EPOCH_LABELS = 1024  # an epoch draws at most these, so that a long record still has many epochs
VALIDATION_LABELS = 512  # evenly spread; enough to rank the epochs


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
                loss = functional.mse_loss(mean, y)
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
    """Cuts each batch's windows when it is due, so memory does not grow as rows x window.

    The member's data holds the labelled `rows`, their labels `y`, and the `unlabelled` rows. A
    batch holds `window` (cases x time x tags), `y` (zero where there is none) and the mask
    `labelled`.

    An epoch is one pass over the labels. For a module with `losses`, each batch also has as many
    unlabelled rows as labelled ones.
    """

    def __init__(self, member: Member, network: nn.Module, device: torch.device) -> None:
        self.member, self.device = member, device
        self.semi_supervised = hasattr(network, "losses")
        self.steps = steps_per_epoch(len(member.train["rows"]), member.schedule.batch_size)

    def epoch(self, epoch: int) -> Iterator[Tensors]:
        data, random = self.member.train, self.member.generator(ORDER, epoch)
        order = torch.randperm(len(data["rows"]), generator=random)[:EPOCH_LABELS]
        for labels in order.tensor_split(self.steps):
            yield self._batch(data, labels, random)

    def validation(self) -> Iterator[tuple[slice, Tensors, float]]:
        """Batches, each with the members that it is for and its share of their rows."""
        data, random = self.member.validation or {}, self.member.generator(VALIDATION)
        count = len(data["rows"])
        kept = torch.arange(0, count, math.ceil(count / VALIDATION_LABELS))
        for labels in kept.tensor_split(
            steps_per_epoch(len(kept), self.member.schedule.batch_size)
        ):
            yield slice(None), self._batch(data, labels, random), len(labels) / len(kept)

    def _batch(self, data: Tensors, labels: Tensor, random: torch.Generator) -> Tensors:
        rows, y, pool = data["rows"][labels], data["y"][labels], data["unlabelled"]
        if self.semi_supervised and len(pool):
            rows = torch.cat([rows, pool[torch.randint(len(pool), rows.shape, generator=random)]])
            y = torch.cat([y, torch.zeros_like(y)])
        assert self.member.windows
        window = self.member.windows(rows.numpy())
        batch = {"window": window, "y": y, "labelled": torch.arange(len(rows)) < len(labels)}
        return {name: values.to(self.device) for name, values in batch.items()}


def steps_per_epoch(labels: int, batch_size: int | None) -> int:
    """The batches are of nearly equal size, as batch norm fails on a last one of a single case."""
    return math.ceil(min(labels, EPOCH_LABELS) / (batch_size or labels))
