"""The speed baseline: the paper's four networks in ordinary PyTorch, one fit after another.

It uses `nn.Linear`, a `DataLoader` and default Adam, and validates after every epoch. The tests
also use it as a calculation of each loss term that shares no code with the product.
"""

import copy
import math
import time
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from softsensor.data.record import Record

Terms = dict[str, Tensor]
Noise = Callable[[Tensor], Tensor]
SIZES = {10: (10, 10, 7, 4), 20: (20, 16, 12, 6)}


def layers(widths: tuple[int, ...], hidden: type, output: type = nn.Identity) -> nn.Sequential:
    modules: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        modules += [nn.Linear(inputs, outputs), hidden()]
    return nn.Sequential(*modules[:-1], output())


def mean_or_zero(values: Tensor) -> Tensor:
    return values.mean() if values.numel() else values.sum()


def kl_from_unit(mean: Tensor, log_variance: Tensor, centre: Tensor) -> Tensor:
    return 0.5 * (log_variance.exp() + (mean - centre) ** 2 - 1 - log_variance).sum(1)


def nll(y: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (math.log(2 * math.pi) + log_variance + (y - mean) ** 2 / log_variance.exp())


class Fcnn(nn.Module):
    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.encoder = layers(sizes[:-1], nn.Tanh, nn.Tanh)
        self.quality_mean = layers((*sizes[-2:], 1), nn.Tanh)

    def forward(self, x: Tensor, y: Tensor, labelled: Tensor, *_: Tensor) -> Terms:
        error = self.quality_mean(self.encoder(x[labelled])) - y[labelled]
        return {"quality": mean_or_zero(error**2)}


class AutoencoderLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, before: nn.Module) -> None:
        super().__init__()
        self.before = before
        self.encoder = layers((inputs, outputs), nn.Tanh, nn.Tanh)
        self.decoder = layers((outputs, inputs), nn.Tanh, nn.Tanh)
        self.head = layers((outputs, 1), nn.Identity)

    def forward(self, x: Tensor, y: Tensor, labelled: Tensor, *_: Tensor) -> Terms:
        with torch.no_grad():
            x = self.before(x)
        code = self.encoder(x)
        error = (self.decoder(code) - x) ** 2
        return {
            "unlabelled_reconstruction": mean_or_zero(error[~labelled]) / 2,
            "labelled_reconstruction": mean_or_zero(error[labelled]) / 2,
            "quality": mean_or_zero((self.head(code[labelled]) - y[labelled]) ** 2) / 2,
        }


class Svaer(Fcnn):
    def __init__(self, sizes: tuple[int, ...], noise: Noise = torch.randn_like) -> None:
        super().__init__(sizes)
        code, latent = sizes[-2:]
        self.noise = noise
        self.quality_log_variance = layers((code, latent, 1), nn.ReLU)
        self.latent_mean = layers((code, latent, latent), nn.ReLU)
        self.latent_log_variance = layers((code, latent, latent), nn.ReLU)
        self.decoder = layers((latent, *reversed(sizes)), nn.ReLU)
        self.generator = layers((1, latent), nn.Identity)

    def sample(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        return mean + (0.5 * log_variance).exp() * self.noise(mean)

    def forward(self, x: Tensor, y: Tensor, labelled: Tensor, *_: Tensor) -> Terms:
        x, y = x[labelled], y[labelled]
        code = self.encoder(x)
        z = self.latent_mean(code), self.latent_log_variance(code)
        quality = self.quality_mean(code), self.quality_log_variance(code)
        weight, bias = self.generator.parameters()
        centre = functional.linear(self.sample(*quality), weight / weight.norm(), bias)
        return {
            "reconstruction": mean_or_zero((self.decoder(self.sample(*z)) - x) ** 2),
            "kl": mean_or_zero(kl_from_unit(*z, centre)),
            "quality": mean_or_zero(nll(y, *quality)),
        }


class Ssvaer(Svaer):
    def __init__(self, sizes: tuple[int, ...], noise: Noise = torch.randn_like) -> None:
        super().__init__(sizes, noise)
        self.variation = layers((*sizes[-2:], 1), nn.Tanh, nn.Tanh)
        self.generator = layers((2, 2, sizes[-1]), nn.ReLU)

    def forward(self, x: Tensor, y: Tensor, labelled: Tensor, *pair: Tensor) -> Terms:
        x_next, paired = pair
        code = self.encoder(x)
        z = self.latent_mean(code), self.latent_log_variance(code)
        mean, log_variance = self.quality_mean(code), self.quality_log_variance(code)
        sampled, change = self.sample(mean, log_variance), self.variation(code)
        centre = self.generator(torch.cat([sampled, change], 1))
        with torch.no_grad():
            next_code = self.encoder(x_next)
            next_z = self.latent_mean(next_code), self.latent_log_variance(next_code)
            next_change = self.variation(next_code)
        next_centre = self.generator(torch.cat([sampled.detach() + change, next_change], 1))
        decoded = self.decoder(self.sample(*z))
        self.decoder.requires_grad_(False)
        regenerated = self.decoder(centre + self.noise(centre))
        self.decoder.requires_grad_(True)
        return {
            "reconstruction": functional.mse_loss(decoded, x),
            "generated_reconstruction": functional.mse_loss(regenerated, x),
            "kl": kl_from_unit(*z, centre).mean(),
            "pseudo_variation": mean_or_zero(kl_from_unit(*next_z, next_centre)[paired]),
            "quality": mean_or_zero(nll(y, mean, log_variance)[labelled]),
            "entropy": mean_or_zero(
                0.5 * (math.log(2 * math.pi * math.e) + log_variance[~labelled])
            ),
        }


def train(model: nn.Module, data: TensorDataset, held: TensorDataset, epochs: int) -> float:
    """Seconds an epoch. The first epoch warms up, and is not counted."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300, 1e-4)
    best: tuple[float, object] = (math.inf, None)
    for epoch in range(epochs + 1):
        if epoch == 1:
            started = time.perf_counter()
        for batch in DataLoader(data, batch_size=200, shuffle=True):
            optimiser.zero_grad()
            first, *others = model(*batch).values()
            sum(others, first).backward()
            optimiser.step()
        schedule.step()
        with torch.no_grad():
            loss = sum(float(sum(model(*b).values())) for b in DataLoader(held, batch_size=200))
        if loss < best[0]:
            best = loss, copy.deepcopy(model.state_dict())
    return (time.perf_counter() - started) / epochs


def fit_seconds(record: Record, model: str, every: int, epochs: int = 4) -> float:
    """The time of a whole fit with each `every`-th label, scaled up from a few epochs."""
    assert record.paper is not None
    times, sizes = record.paper.readings.times, SIZES[len(record.paper.readings.tags)]
    splits = []
    for start, stop in pairwise([0, record.validation_start, record.test_start]):
        rows = (start <= times) & (times < stop)
        x = torch.tensor(record.paper.readings.values[rows], dtype=torch.float32)
        y = torch.tensor(record.lab.values[rows, None], dtype=torch.float32)
        index = torch.arange(len(x))
        pair = (x.roll(-1, 0), index < len(x) - 1) if model == "ssvaer" else ()
        splits.append(TensorDataset(x, y, index % every == 0, *pair))
    data, held = splits
    if model != "ssae":
        network = {"fcnn": Fcnn, "svaer": Svaer, "ssvaer": Ssvaer}[model](sizes)
        return 300 * train(network, data, held, epochs)
    seconds, encoders = 0.0, nn.Sequential()
    for inputs, outputs in pairwise((*sizes, sizes[-1])):
        layer = AutoencoderLayer(inputs, outputs, copy.deepcopy(encoders))
        seconds += 10 * train(layer, data, held, 1)
        encoders.append(layer.encoder)
    tuned = Fcnn(sizes)
    tuned.encoder, tuned.quality_mean = encoders, layer.head
    return seconds + 250 * train(tuned, data, held, epochs)
