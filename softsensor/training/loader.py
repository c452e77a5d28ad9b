"""Shuffled batches and noise for a stack. A member's depend on its own seed and data alone."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from softsensor.training.member import NOISE, ORDER, VALIDATION, Member
from softsensor.training.network import StackedNetwork, Tensors

BLOCK = 32  # steps whose row numbers and noise are made at once, to spare calls
PICKED = 2**18  # values of a column that are picked at once, while its table is in the cache
VALIDATION_TILE = 20_000  # members x rows that are validated at once, to stay in the CPU's cache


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
    width = min(size, max(64, 2 ** math.ceil(math.log2(likely_most))))
    needed = int(member.validation[member.needed].sum()) if member.validation else 0
    return width, max(needed, math.ceil(validation * width / size))


def _validation_batch(members: Sequence[Member], network: StackedNetwork) -> Tensors:
    """The validation rows, with noise that is the same in every epoch."""
    batches = []
    for member in members:
        assert member.validation is not None
        width = widths(member)[1]
        batch = dict(member.validation)
        if member.needed:
            rows = torch.argsort(-batch[member.needed][0], stable=True)[:width]
            batch = {name: values[:, rows] for name, values in batch.items()}
        random = member.generator(VALIDATION)
        for name, shape in network.noise_shapes(width).items():
            batch[name] = torch.randn(shape, generator=random)
        batches.append(batch)
    return {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}


def _distinct(keys: Sequence[Hashable], device: torch.device) -> tuple[list[int], Tensor]:
    """The first member with each key, and each member's place among those."""
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    of = torch.tensor([places[key] for key in keys], dtype=torch.int32, device=device)
    return [keys.index(key) for key in places], of


class _Column:
    """One entry of the members' data, such as `x`, as a table with a line for each row."""

    def __init__(self, members: Sequence[Member], name: str, device: torch.device) -> None:
        sources = [member.train[name] for member in members]
        firsts, of = _distinct([id(source) for source in sources], device)
        table = torch.cat([sources[first].T for first in firsts])
        self.table = table.squeeze(1).to(device)  # a vector is picked from much faster
        self.starts = of[:, None] * sources[0].shape[1]
        # Members that take the same rows of the same tensor share the work of picking them.
        alike = [(id(m.train[name]), m.seed, m.needed and id(m.train[m.needed])) for m in members]
        pickers, self.picker_of = _distinct(alike, device)
        self.pickers, self.picker_starts = torch.tensor(pickers).to(device), self.starts[pickers]
        self.features = len(sources[0])

    def picks(self, orders: Tensor) -> Iterator[Tensor]:
        """For each step, pickers x features x width; from steps x members x width."""
        lines = orders.index_select(1, self.pickers).add_(self.picker_starts)
        for some in lines.split(max(1, PICKED // (lines[0].numel() * self.features))):
            picked = self.table.index_select(0, some.flatten())
            yield from picked.view(*some.shape, -1).mT.contiguous()


class StackedLoader:
    """Fills one fixed set of tensors for each batch width, as a captured step requires.

    Each is members x features x rows.
    """

    def __init__(
        self, members: Sequence[Member], network: StackedNetwork, device: torch.device
    ) -> None:
        self.members, self.network = members, network
        self.device = device
        self.batches: dict[int, Tensors] = {}  # by width
        self.rows = row_count(members[0].train)
        self.size = batch_size(members[0])
        self.width = widths(members[0])[0]
        self.steps = math.ceil(self.rows / self.size)
        self.seeds, self.seed_of = _distinct([member.seed for member in members], device)
        self.columns = {name: _Column(members, name, device) for name in members[0].train}
        if members[0].validation is not None:
            held = _validation_batch(members, network)
            self.held = {name: values.to(device) for name, values in held.items()}

    def validation(self) -> Iterator[tuple[slice, Tensors, float]]:
        """Batches, each with the members that it is for and its share of their rows."""
        tile = len(self.members)
        if self.device.type == "cpu":
            tile = math.ceil(VALIDATION_TILE / row_count(self.held))
        for start in range(0, len(self.members), tile):
            some = slice(start, start + tile)
            yield some, {name: values[some] for name, values in self.held.items()}, 1.0

    def epoch(self, epoch: int) -> Iterator[Tensors]:
        """Each step's batch, which overwrites the last one of its width."""
        network = self.network
        noisy = self.seeds if network.noise_shapes(self.size) else []
        streams = [self.members[first].generator(NOISE, epoch) for first in noisy]
        for orders in self._blocks(epoch):
            steps, _, width = orders.shape
            noise = network.noise_shapes(width)
            parts = {
                name: (self._draws(streams, steps, noise[name]), self.seed_of) for name in noise
            }
            if width not in self.batches or self.steps > 1:  # a lone batch stays as it is
                parts |= {name: (c.picks(orders), c.picker_of) for name, c in self.columns.items()}
            batch = self.batches.get(width) or self._allocate(width)
            for _ in range(steps):
                for name, (values, places) in parts.items():
                    torch.index_select(next(values), 0, places, out=batch[name])
                yield batch

    def _allocate(self, width: int) -> Tensors:
        shapes = {name: (column.features, width) for name, column in self.columns.items()}
        self.batches[width] = {
            name: torch.empty(len(self.members), *shape, device=self.device)
            for name, shape in (shapes | self.network.noise_shapes(width)).items()
        }
        return self.batches[width]

    def _draws(
        self, streams: list[torch.Generator], steps: int, shape: tuple[int, ...]
    ) -> Iterator[Tensor]:
        """For each step, seeds x shape."""
        draws = torch.empty(len(streams), steps, *shape)
        for own, random in zip(draws, streams, strict=True):
            own.normal_(generator=random)
        return iter(draws.to(self.device).transpose(0, 1).contiguous())

    def _blocks(self, epoch: int) -> Iterator[Tensor]:
        """Row numbers, as steps x members x width, for a few steps at a time."""
        streams = (self.members[first].generator(ORDER, epoch) for first in self.seeds)
        orders = torch.arange(self.rows).expand(len(self.seeds), -1)
        if self.steps > 1:
            orders = torch.stack([torch.randperm(self.rows, generator=each) for each in streams])
        orders = orders.to(self.device, torch.int32)
        whole = self.rows - self.rows % self.size
        for start, stop in pairwise([*range(0, whole, BLOCK * self.size), whole, self.rows]):
            if start < stop:
                block = orders[:, start:stop].unflatten(1, (-1, min(self.size, stop - start)))
                block = block.transpose(0, 1).index_select(1, self.seed_of)
                yield self._needed_first(block) if self.width < self.size else block

    def _needed_first(self, block: Tensor) -> Tensor:
        column = self.columns[str(self.members[0].needed)]
        marks = column.table.index_select(0, (block + column.starts).flatten()).view(block.shape)
        if marks.sum(2).max() > self.width:
            return block  # about one batch in a billion
        # Sorting each row's place, with its mark above it, is far faster than a stable argsort.
        places = (marks.cpu().numpy() == 0) << np.int32(30) | np.arange(marks.shape[2], dtype="i4")
        first = np.sort(places)[:, :, : self.width] & (2**30 - 1)
        return block.gather(2, torch.from_numpy(first).long().to(self.device))
