"""Each tag's effect on a predictor's mean, as its window departs from a baseline.

Any predictor has Shapley values. Those that `auto` and the formula are made of have a quicker way.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor

from softsensor.models.blend import Blend
from softsensor.models.formula.equation import Equation
from softsensor.models.gp.dynamic import GpPredictor
from softsensor.models.knowledge.shaping import Shaped, Shaping
from softsensor.models.linear.predictor import Linear
from softsensor.models.narrowing import Narrowed
from softsensor.models.task import Predictor
from softsensor.models.trees import Forest
from softsensor.preprocessing.lags import averaged
from softsensor.sensor.explanation.shapley import shapley_values, subsets_and_weights

Explainer = Callable[[Tensor], Tensor]  # from cases x window x tags to cases x tags

_NODES = 16  # of the Gauss-Legendre rule along a path
_FADED = 15.0  # the Matérn distance at which the kernel is under 3e-5


@singledispatch
def explainer(predictor: Predictor, baseline: Tensor) -> Explainer:
    """The baseline is 1 x window x tags, and has the same readings on every row."""
    return _of_tags(predictor, baseline, list(range(baseline.shape[2])))


def _of_tags(predictor: Predictor, baseline: Tensor, tags: list[int]) -> Explainer:
    """Shapley values of a predictor that reads only these tags."""
    members = torch.eye(baseline.shape[2])[tags]

    def effects(windows: Tensor) -> Tensor:
        values = shapley_values(lambda mixed: predictor(mixed)[0], windows, baseline, members)
        return values.float() @ members

    return effects


def _placed(effects: Tensor, tags: Tensor, windows: Tensor) -> Tensor:
    """Those of some tags, among zeros for the others."""
    return torch.zeros_like(windows[:, 0]).index_add_(1, tags, effects)


@explainer.register
def _linear(predictor: Linear, baseline: Tensor) -> Explainer:
    return lambda windows: ((windows - baseline) * predictor.weights).sum(dim=1)


@explainer.register
def _blend(predictor: Blend, baseline: Tensor) -> Explainer:
    members = [explainer(member, baseline) for member in predictor.members]
    return lambda windows: torch.stack([one(windows) for one in members], dim=2) @ predictor.shares


@explainer.register
def _narrowed(predictor: Narrowed, baseline: Tensor) -> Explainer:
    inner = explainer(predictor.predictor, predictor.narrow(baseline))
    return lambda windows: _placed(inner(predictor.narrow(windows)), predictor.tags, windows)


@explainer.register
def _shaped(predictor: Shaped, baseline: Tensor) -> Explainer:
    inner = explainer(predictor.predictor, predictor.shaping.split(baseline)[0])
    return with_shaping(inner, predictor.shaping, baseline)


def with_shaping(inner: Explainer, shaping: Shaping, baseline: Tensor) -> Explainer:
    """`inner` is for the predictor that sees the windows after their dead times."""
    everything = replace(shaping, shown=torch.ones_like(shaping.shown), response=None)

    def effects(windows: Tensor) -> Tensor:
        delayed = everything.split(windows)[0]
        found = inner(delayed * shaping.shown) * shaping.shown
        if signed := shaping.response:
            changes = signed.pieces(delayed) - signed.pieces(baseline[:, -1:])
            found.index_add_(1, signed.tags, (changes * signed.weights).sum(dim=1))
        return found

    return effects


@explainer.register
def _formula(predictor: Equation, baseline: Tensor) -> Explainer:
    terms = [
        _of_tags(replace(predictor, inputs=(each,), intercept=0.0), baseline, [*each.term.tags])
        for each in predictor.inputs
    ]
    return lambda windows: sum((term(windows) for term in terms), torch.zeros_like(windows[:, 0]))


@explainer.register
def _forest(forest: Forest, baseline: Tensor) -> Explainer:
    """Exact Shapley values. A tree's depend only on the leaf that a case reaches: a table holds
    them. Of the levels that split on one tag, the first stands for all."""
    trees, depth = forest.thresholds.shape
    tags = (forest.columns % len(forest.tags)).view(trees, depth)
    first = (tags[:, :, None] == tags[:, None]).byte().argmax(dim=2)
    subsets, weights = subsets_and_weights(depth)
    given = (subsets[:, first] * 2 ** torch.arange(depth)).sum(dim=2).T[:, None]  # bits of a leaf
    mixed = (torch.arange(2**depth)[:, None] & given) | (forest.leaf(baseline)[..., None] & ~given)
    values = forest.leaves.gather(1, mixed.flatten(1)).view(mixed.shape).double() @ weights
    table = (values.float() @ torch.eye(len(forest.tags))[tags]).flatten(0, 1)

    def effects(windows: Tensor) -> Tensor:
        rows = forest.leaf(windows).T + 2**depth * torch.arange(trees)
        own = torch.nn.functional.embedding_bag(rows, table, mode="sum")
        return _placed(own, forest.tags, windows)

    return effects


@explainer.register
def _gaussian_process(gp: GpPredictor, baseline: Tensor) -> Explainer:
    """Integrated gradients, the Shapley values of a smooth path: Δx ∫ ∇mean(x₀ + t Δx) dt.

    The nonlinear part is Σ a k(z, u) over the inducing points u, at z = x Z. With d = √5 |z - u|,
    its gradient is -5/3 Σ a (1 + d) exp(-d) (z - u).
    """

    def features(windows: Tensor) -> Tensor:
        return averaged(windows, gp.averages.T, gp.tags).mT.flatten(1)

    start = features(baseline)
    away = 5**0.5 * (start @ gp.to_embedding - gp.inducing_points)
    squares = away.square().sum(dim=1)
    reach = _FADED + float(np.sqrt(squares.numpy().max(initial=0)))
    amounts = (gp.whitening.double() @ gp.from_nystrom[:, 0].double()).float() * -(5**0.5) / 3
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    rule = list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))

    def effects(windows: Tensor) -> Tensor:
        change = features(windows) - start
        path = 5**0.5 * (change @ gp.to_embedding)
        share = (reach / path.norm(dim=1, keepdim=True)).clamp(max=1)  # the rest of it is flat
        path *= share
        across, length = 2 * path @ away.T, path.square().sum(dim=1, keepdim=True)
        slopes, moments = torch.zeros_like(across), torch.zeros_like(across)
        for t, weight in rule:
            d = torch.add(squares, across, alpha=t).add_(t * t * length).clamp_(0, 900).sqrt_()
            slope = (d * -np.log2(np.e)).exp2_().mul_(d.add_(1))
            slopes.add_(slope, alpha=weight)
            moments.add_(slope, alpha=weight * t)
        gradient = share * (slopes * amounts @ away + (moments @ amounts)[:, None] * path)
        change *= gradient @ gp.to_embedding.T + gp.from_readings[:, 0]
        return _placed(change.view(len(change), len(gp.tags), -1).sum(dim=2), gp.tags, windows)

    return effects
