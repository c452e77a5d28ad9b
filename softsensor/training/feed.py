"""Shuffled batches and noise for a stack. A member's depend on its own seed and data alone."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from softsensor.models.network import Member, Tensors

_ORDER, _NOISE, _VALIDATION, _WEIGHTS = range(4)
BLOCK = 32  # steps whose batches are made at once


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


@dataclass(frozen=True)
class _Supply:
    """One entry of the batch for a block of steps: which lines of a table each step takes."""

    table: Tensor
    picks: Sequence[Tensor]
    by_row: bool = False  # a line is one row of one member, not all of a member's rows


class Feed:
    """Fills one fixed set of tensors for each batch width, as a recorded step requires."""

    def __init__(self, members: Sequence[Member], device: torch.device) -> None:
        self.members = members
        self.device = device
        self.batches: dict[int, Tensors] = {}  # by width
        self.buffers: dict[int, Tensors] = {}  # the same memory, laid out as the tables are
        self.rows = row_count(members[0].train)
        self.size = batch_size(members[0])
        self.width = widths(members[0])[0]
        self.steps = math.ceil(self.rows / self.size)
        self.packed = self.width < self.size
        self.seeds, self.seed_of = self._distinct([member.seed for member in members])
        self.tables, self.starts, self.shuffles = {}, {}, {}
        for name in members[0].train:
            sources = [id(member.train[name]) for member in members]
            firsts, of = self._distinct(sources)
            self.tables[name] = torch.cat([members[i].train[name].T for i in firsts]).to(device)
            self.starts[name] = of[:, None] * self.rows
            self.shuffles[name] = self._distinct(
                [*zip(sources, self.seed_of.tolist(), strict=True)]
            )

    def _distinct(self, keys: Sequence[Hashable]) -> tuple[list[int], Tensor]:
        """The first member with each key, and each member's place among those."""
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        of = torch.tensor([places[key] for key in keys], device=self.device)
        return [keys.index(key) for key in places], of

    def epoch(self, epoch: int) -> Iterator[int]:
        """Puts each step's data into `batches[width]`, and yields that width."""
        noisy = self.seeds if self.members[0].network.noise_shapes(self.size) else []
        streams = [_stream(self.members[first].seed, _NOISE, epoch) for first in noisy]
        for orders in self._blocks(epoch):
            steps, _, width = orders.shape
            supplies = self._noise(streams, steps, width)
            if width not in self.batches or self.steps > 1:  # a lone batch stays as it is
                supplies |= {name: self._data(name, orders) for name in self.tables}
            if width not in self.batches:
                self._allocate(supplies, width)
            buffers = self.buffers[width]
            for step in range(steps):
                for name, supply in supplies.items():
                    torch.index_select(supply.table, 0, supply.picks[step], out=buffers[name])
                yield width

    def _allocate(self, supplies: dict[str, _Supply], width: int) -> None:
        self.buffers[width], self.batches[width] = {}, {}
        for name, supply in supplies.items():
            buffer = self.buffers[width][name] = supply.table[supply.picks[0]]
            by_member = buffer.view(len(self.members), width, -1).mT if supply.by_row else buffer
            self.batches[width][name] = by_member

    def _blocks(self, epoch: int) -> Iterator[Tensor]:
        """Row numbers, as steps x members x width, for a few steps at a time."""
        streams = (_stream(self.members[first].seed, _ORDER, epoch) for first in self.seeds)
        orders = torch.arange(self.rows).expand(len(self.seeds), -1)
        if self.steps > 1:
            orders = torch.stack([torch.randperm(self.rows, generator=each) for each in streams])
        whole = self.rows - self.rows % self.size
        for start, stop in pairwise([*range(0, whole, BLOCK * self.size), whole, self.rows]):
            if start < stop:
                block = orders[:, start:stop].unflatten(1, (-1, min(self.size, stop - start)))
                block = block.to(self.device).index_select(0, self.seed_of)
                yield (self._needed_first(block) if self.packed else block).transpose(0, 1)

    def _needed_first(self, block: Tensor) -> Tensor:
        name = str(self.members[0].needed)
        needed = self.tables[name].take(block + self.starts[name][:, None]) > 0
        if needed.sum(2).max() > self.width:
            return block  # about one batch in a billion
        first = np.argsort(~needed.cpu().numpy(), kind="stable")[:, :, : self.width]
        return block.gather(2, torch.from_numpy(first).to(self.device))

    def _data(self, name: str, orders: Tensor) -> _Supply:
        table, starts = self.tables[name], self.starts[name]
        if self.packed:
            return _Supply(table, (orders + starts).flatten(1).unbind(), by_row=True)
        # Members with the same seed and the same tensor share one shuffled copy of it.
        firsts, of = self.shuffles[name]
        lines = orders[:, firsts] + starts[firsts]
        shuffled = table.index_select(0, lines.flatten()).unflatten(0, lines.shape)
        return self._by_member(shuffled.mT, of)

    def _noise(self, streams: list[torch.Generator], steps: int, width: int) -> dict[str, _Supply]:
        supplies = {}
        for name, shape in self.members[0].network.noise_shapes(width).items():
            draws = [torch.randn(steps, *shape, generator=random) for random in streams]
            supplies[name] = self._by_member(torch.stack(draws, 1).to(self.device), self.seed_of)
        return supplies

    def _by_member(self, values: Tensor, of: Tensor) -> _Supply:
        """From steps x sources x ..., and each member's source."""
        steps, sources = values.shape[:2]
        picks = torch.arange(steps, device=self.device)[:, None] * sources + of
        return _Supply(values.contiguous().flatten(0, 1), picks.unbind())
