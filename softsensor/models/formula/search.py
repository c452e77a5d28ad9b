"""Chooses a formula's inputs one by one, and after each one reconsiders those before it.

With X and y as the bias update leaves them, a choice of inputs costs

    n log(min over w of |y - Xw|² + λ|w|²) + the cost of each input's dead time and filter

where n counts the independent errors. That is -2 log of its probability, but for a constant.
"""

import math
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import tensor
from torch.special import erfcx

from softsensor.models.formula.bias import after_bias
from softsensor.models.formula.candidates import Candidates
from softsensor.models.formula.equation import Input, Term

_GAIN_STD = 0.25  # the prior of a gain, in standard deviations of the target and of the input
_DELAY_COST, _FILTER_COST = 6.0, 4.0  # of each e-fold of the steps: short ones are likelier
_LEAST_RIDGE = 1e-7  # of the count of labels; float32 columns hold no more
_LEAST_LEVEL = 0.03  # of one result: a level that shows less than this is not fitted


class Block(NamedTuple):
    """Candidate inputs, with one row or entry for each."""

    inputs: list[Input]
    columns: np.ndarray  # as the bias update leaves them
    costs: np.ndarray
    signs: np.ndarray
    tags: np.ndarray  # the first of each one's term


@dataclass(eq=False)
class Regression:
    """The labels and the candidates, for one gain of the bias update."""

    candidates: Candidates
    labels: np.ndarray  # standardised
    known: np.ndarray  # as in `after_bias`
    bias_gain: float
    variance: float = 1.0  # of the errors that the best formula leaves
    independence: float = 1.0  # how much of an independent one each is
    transition: Input | None = None  # between grades, whose levels are then fitted too
    _blocks: dict[Hashable, Block] = field(init=False, default_factory=dict)
    _columns: dict[Input, np.ndarray] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.shares = np.empty((0, len(self.labels)))
        if self.transition:
            (self.shares,) = self.candidates.shares([self.transition])
        _, sizes, axes = np.linalg.svd(after_bias(self.shares, self.bias_gain, self.known), False)
        self._levels = axes[sizes > _LEAST_LEVEL]
        self.target, self.level = self.corrected(np.stack([self.labels, np.ones(len(self.labels))]))

    @property
    def ridge(self) -> float:
        prior = self.variance / self.independence / _GAIN_STD**2
        return max(prior, _LEAST_RIDGE * len(self.labels))

    def with_bias_gain(self, gain: float) -> "Regression":
        return copy(self) if gain == self.bias_gain else replace(self, bias_gain=gain)

    def corrected(self, series: np.ndarray) -> np.ndarray:
        """As the bias update leaves it, and less all that the grades' levels can fit."""
        left = after_bias(series, self.bias_gain, self.known)
        if self.transition:
            left -= left @ self._levels.T @ self._levels
        return left

    def block(self, key: Hashable, listed: Callable[[], list[Input]]) -> Block:
        if key not in self._blocks:
            inputs = listed()
            signs = {term: self.candidates.sign(term) for term in {each.term for each in inputs}}
            self._blocks[key] = Block(
                inputs,
                self.corrected(self.candidates.values(inputs)),
                np.array([input_cost(each) for each in inputs]),
                np.array([signs[each.term] for each in inputs]),
                np.array([each.term.tag for each in inputs]),
            )
        return self._blocks[key]

    def design(self, inputs: list[Input]) -> np.ndarray:
        """The intercept's column, then the inputs': (1 + inputs) x labels."""
        for each in inputs:
            if each not in self._columns:
                self._columns[each] = self.corrected(self.candidates.values([each]))[0]
        return np.array([self.level, *(self._columns[each] for each in inputs)])

    def gram(self, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """X'X + λI."""
        return design * weights @ design.T + self.ridge * np.eye(len(design))

    def signs(self, inputs: list[Input]) -> np.ndarray:
        return np.array([0, *(self.candidates.sign(each.term) for each in inputs)])

    def solve(self, inputs: list[Input], weights: np.ndarray) -> np.ndarray:
        """The intercept, then the gains. One that would break its sign is fixed at its mean given
        that sign, which is small, and the others are fitted again."""
        design, signs = self.design(inputs), self.signs(inputs)
        gram, moments = self.gram(design, weights), design @ (weights * self.target)
        gains, free = np.zeros(len(design)), np.ones(len(design), bool)
        while True:
            inverse = np.linalg.inv(gram[free][:, free])
            gains[free] = inverse @ (moments[free] - gram[free][:, ~free] @ gains[~free])
            errors = np.sqrt(inverse.diagonal() * self.ridge) * _GAIN_STD
            scores = (signs * gains)[free] / errors
            if (score := scores.min()) >= 0:
                return gains
            worst = np.flatnonzero(free)[scores.argmin()]
            mean = score + math.sqrt(2 / math.pi) / erfcx(tensor(-score / math.sqrt(2))).item()
            gains[worst], free[worst] = signs[worst] * errors[scores.argmin()] * max(mean, 0), False

    def errors(self, inputs: list[Input], weights: np.ndarray) -> np.ndarray:
        return self.target - self.solve(inputs, weights) @ self.design(inputs)


@dataclass(eq=False)
class Search:
    regression: Regression
    terms: tuple[Term, ...]
    weights: np.ndarray  # of each label; 0 holds it out
    repeats: bool  # whether a tag may enter twice, as a quick and a slow path
    _products: dict[tuple[int, Input | None], np.ndarray] = field(default_factory=dict)

    def path(self, most: int) -> list[list[Input]]:
        """The best formula that it finds of each size, from the required inputs up to `most`."""
        required, chosen = self.regression.candidates.required(), list[Input]()
        for term in required:
            chosen = [*chosen, self._tuned(term, chosen)[1]]
        path = [self._revised(chosen, len(required))]
        while len(path[-1]) < most and (best := self._best_term(path[-1])):
            added = [*path[-1], self._tuned(best, path[-1])[1]]
            path.append(self._revised(added, len(required)))
        return path

    def _revised(self, chosen: list[Input], required: int) -> list[Input]:
        for _ in range(2):
            before = chosen.copy()
            for place, each in enumerate(before):
                others = chosen[:place] + chosen[place + 1 :]
                rival = self._best_term(others) if place >= required else None
                terms = dict.fromkeys([each.term, rival or each.term])
                trials = [self._tuned(term, others) for term in terms]
                chosen[place] = min(trials, key=lambda trial: trial[0])[1]
            if chosen == before:
                break
        return chosen

    def _best_term(self, chosen: list[Input]) -> Term | None:
        if not self.terms:
            return None
        shapes = self.regression.candidates.shapes
        block = self.regression.block(
            self.terms, lambda: [each for term in self.terms for each in shapes(term, fine=False)]
        )
        costs = self._costs(block, chosen)
        if not self.repeats:
            costs[np.isin(block.tags, [each.term.tag for each in chosen])] = np.inf
        return block.inputs[costs.argmin()].term if np.isfinite(costs.min()) else None

    def _tuned(self, term: Term, chosen: list[Input]) -> tuple[float, Input]:
        """The least cost of the term beside these, and its dead time and filter for that."""
        regression, candidates = self.regression, self.regression.candidates
        block = regression.block(term, lambda: candidates.shapes(term, fine=True))
        best = block.inputs[self._costs(block, chosen).argmin()]
        block = regression.block(best, lambda: candidates.neighbours(best))
        costs = self._costs(block, chosen)
        return float(costs.min()), block.inputs[costs.argmin()]

    def _costs(self, block: Block, chosen: list[Input]) -> np.ndarray:
        """The cost of the chosen inputs with each candidate in turn.

        A gain w of the wrong sign costs w² / [(X'X + λI)⁻¹]_ww, which is what zero in its place
        adds to the squares.
        """
        regression, weights = self.regression, self.weights
        design = regression.design(chosen)
        inverse = np.linalg.inv(regression.gram(design, weights))
        moments = design @ (weights * regression.target)
        gains = inverse @ moments
        squares = weights @ regression.target**2 - gains @ moments

        own, with_target, with_level = self._fixed_products(block)
        links = np.array(
            [with_level, *map(self._product, [block] * len(chosen), chosen, design[1:])]
        )
        shifts = inverse @ links  # of the chosen gains, for each unit of a candidate's
        novelty = np.maximum(own - np.sum(links * shifts, axis=0), 0) + regression.ridge
        added = (with_target - gains @ links) / novelty
        left = squares - novelty * added**2 * (block.signs * added >= 0)
        if (signs := regression.signs(chosen)).any():
            wrong = np.minimum(signs[:, None] * (gains[:, None] - shifts * added), 0)
            wrong = wrong**2 / (inverse.diagonal()[:, None] + shifts**2 / novelty)
            left += wrong.sum(axis=0)
        count = regression.independence * weights.sum()
        return count * np.log(np.maximum(left, _LEAST_RIDGE * count)) + block.costs

    def _fixed_products(self, block: Block) -> np.ndarray:
        """Of each candidate with itself, with the target and with the intercept's column."""
        if (key := (id(block), None)) not in self._products:
            columns, weights = block.columns, self.weights.astype(np.float32)
            others = np.array([self.regression.target, self.regression.level], np.float32) * weights
            own = np.einsum("ij,ij,j->i", columns, columns, weights)
            self._products[key] = np.vstack([own, others @ columns.T], dtype=float)
        return self._products[key]

    def _product(self, block: Block, chosen: Input, column: np.ndarray) -> np.ndarray:
        if (key := (id(block), chosen)) not in self._products:
            self._products[key] = block.columns @ (self.weights * column).astype(np.float32)
        return self._products[key]


def input_cost(each: Input) -> float:
    return _DELAY_COST * math.log1p(each.dead_time) - _FILTER_COST * math.log1p(-each.factor)
