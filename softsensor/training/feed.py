"""Shuffled batches and noise for a stack. A member's depend on its own seed and data alone."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from softsensor.models.network import Member, Tensors

_ORDER, _NOISE, _VALIDATION, _WEIGHTS = range(4)


def _stream(seed: int, purpose: int, epoch: int = 0) -> torch.Generator:
    """Each epoch has its own stream, so a checkpoint needs no random state."""
    state = np.random.SeedSequence([seed, purpose, epoch]).generate_state(1)
    return torch.Generator().manual_seed(int(state[0]))


def first_weights(member: Member) -> Tensors:
    return member.start or member.network.initial_weights(_stream(member.seed, _WEIGHTS))


def row_count(data: Tensors) -> int:
    return next(iter(data.values())).shape[-1]


def batch_size(member: Member) -> int:
    rows = row_count(member.train)
    return min(member.schedule.batch_size or rows, rows)


def widths(member: Member) -> tuple[int, int]:
    """The rows that a step and a validation compute: fewer, where only some are needed."""
    size = batch_size(member)
    validation = row_count(member.validation) if member.validation else 0
    if member.needed is None:
        return size, validation
    share = float(member.train[member.needed].mean())
    likely_most = size * share + 6 * math.sqrt(size * share * (1 - share)) + 4
    width = min(size, max(32, 2 ** math.ceil(math.log2(likely_most))))
    needed = int(member.validation[member.needed].sum()) if member.validation else 0
    return width, max(needed, math.ceil(validation * width / size))


def validation_batch(members: Sequence[Member]) -> Tensors:
    """The validation rows, with noise that is the same in every epoch."""
    batches = []
    for member in members:
        assert member.validation is not None
        width = widths(member)[1]
        batch = dict(member.validation)
        if member.needed:
            rows = torch.argsort(-batch[member.needed][0], stable=True)[:width]
            batch = {name: values[:, rows] for name, values in batch.items()}
        random = _stream(member.seed, _VALIDATION)
        for name, shape in member.network.noise_shapes(width).items():
            batch[name] = torch.randn(shape, generator=random)
        batches.append(batch)
    return {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}


class Feed:
    """Fills one fixed set of tensors for each batch width, as a recorded step requires.

    Members with the same seed and the same tensor share the work of shuffling it.
    """

    def __init__(self, members: Sequence[Member], device: torch.device) -> None:
        self.members = members
        self.device = device
        self.batches: dict[int, Tensors] = {}  # by width
        self.rows = row_count(members[0].train)
        self.size = batch_size(members[0])
        self.width = widths(members[0])[0]
        self.steps = math.ceil(self.rows / self.size)
        self.packed = self.width < self.size
        self.seeds, self.seed_of = self._distinct([member.seed for member in members])
        self.sources = {
            name: self._distinct(
                [
                    (index if self.packed else member.seed, id(member.train[name]))
                    for index, member in enumerate(members)
                ]
            )
            for name in members[0].train
        }
        tensors = {id(values): values for member in members for values in member.train.values()}
        self.by_row = {key: values.T.contiguous().to(device) for key, values in tensors.items()}

    def _distinct(self, keys: Sequence[Hashable]) -> tuple[list[int], Tensor]:
        """The first member with each key, and each member's place among those."""
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        of = torch.tensor([places[key] for key in keys], device=self.device)
        return [keys.index(key) for key in places], of

    def epoch(self, epoch: int) -> Iterator[int]:
        """Puts each step's data into `batches[width]`, and yields that width."""
        noise = {
            first: _stream(self.members[first].seed, _NOISE, epoch)
            for first in self.seeds
            if self.members[first].network.noise_shapes(self.size)
        }
        for orders in self._blocks(epoch):
            steps, width = orders[0].shape
            is_new = width not in self.batches
            parts = self._noise(noise, steps, width)
            if is_new or self.steps > 1 or self.packed:
                parts |= self._data(orders)
            if is_new:
                self.batches[width] = {name: each[0][of] for name, (each, of) in parts.items()}
            batch = self.batches[width]
            for step in range(steps):
                for name, (each, of) in parts.items():
                    torch.index_select(each[step], 0, of, out=batch[name])
                yield width

    def _blocks(self, epoch: int) -> Iterator[list[Tensor]]:
        """Each member's rows, as steps x width, for a few steps at a time."""
        by_seed = {}
        for member in (self.members[first] for first in self.seeds):
            by_seed[member.seed] = (
                torch.randperm(self.rows, generator=_stream(member.seed, _ORDER, epoch))
                if self.steps > 1
                else torch.arange(self.rows)
            )
        whole = self.rows - self.rows % self.size
        edges = [*range(0, whole, 32 * self.size), whole, self.rows]
        for start, stop in pairwise(edges):
            if start < stop:
                size = min(self.size, stop - start)
                blocks = {seed: order[start:stop].view(-1, size) for seed, order in by_seed.items()}
                orders = [blocks[member.seed] for member in self.members]
                yield self._needed_first(orders) if self.packed else orders

    def _needed_first(self, orders: list[Tensor]) -> list[Tensor]:
        packed = []
        for member, order in zip(self.members, orders, strict=True):
            rows = order.numpy()
            spare = member.train[str(member.needed)].numpy()[0][rows] == 0
            if (~spare).sum(axis=1).max() > self.width:
                return orders  # about one batch in a billion
            first = np.argsort(spare, axis=1, kind="stable")[:, : self.width]
            packed.append(torch.from_numpy(np.take_along_axis(rows, first, axis=1)))
        return packed

    def _data(self, orders: list[Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
        """Steps x distinct sources x features x width, and each member's source."""
        steps, width = orders[0].shape
        parts = {}
        for name, (firsts, of) in self.sources.items():
            gathered = [
                self.by_row[id(self.members[first].train[name])]
                .index_select(0, orders[first].reshape(-1).to(self.device))
                .view(steps, width, -1)
                .mT
                for first in firsts
            ]
            parts[name] = (torch.stack(gathered, dim=1), of)
        return parts

    def _noise(
        self, streams: dict[int, torch.Generator], steps: int, width: int
    ) -> dict[str, tuple[Tensor, Tensor]]:
        parts = {}
        for name, shape in self.members[0].network.noise_shapes(width).items():
            draws = [torch.randn(steps, *shape, generator=random) for random in streams.values()]
            parts[name] = (torch.stack(draws, dim=1).to(self.device), self.seed_of)
        return parts
