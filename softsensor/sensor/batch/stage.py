"""A model with its scaling and checks, for finished batches or for one stage of running ones."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from softsensor.models.mean import mean_of_others
from softsensor.models.task import LEAST_VARIANCE, BatchTask, Fit, Predictor
from softsensor.preprocessing.batch.unfolding import unfold
from softsensor.sensor.batch.gains import fit_gains
from softsensor.sensor.batch.inputs import Prepared, StageInputs
from softsensor.sensor.batch.region import doubt
from softsensor.storage import Stored

REACH = (0.5, 5.0)  # the least and the most, in units of the furthest training result
HARMLESS = 1 / 3  # standard deviations: a fault with less effect adds a tenth to the variance
MOST_WILD = 0.25  # of the inputs; if more are wild, the batch itself is unusual
UPSET = 10.0  # spreads: the most that a wild tag is believed, where others are unusual too
WILD_ROUNDS = 3  # a wild input hides milder ones, so they are found in turn


@dataclass(frozen=True, eq=False)
class Estimate:
    """On the standardised scale of the target, and without the groups' levels."""

    mean: np.ndarray
    std: np.ndarray  # calibrated
    raw_std: np.ndarray  # the model's own
    status: np.ndarray
    blamed: np.ndarray  # cases x (tags, then extras): the inputs behind the status
    groups: np.ndarray
    scaled: Tensor | None = None  # the rows as the model saw them


@dataclass(frozen=True, eq=False)
class Stage(Stored, id="stage"):
    inputs: StageInputs
    predictor: Predictor
    reach: float  # no prediction lies further from the mean result
    widening: float  # of the model's variance, so that it matches the held-out errors
    scores: np.ndarray  # the held-out errors, in calibrated standard deviations
    spread: float  # the usual calibrated standard deviation
    skill: float  # 1 - held-out squared error / the constant's
    gains: Tensor | None = None  # groups x the region's features: each group's own weights
    centres: Tensor | None = None  # groups x columns: the scaled batch that has each one's level
    harmless: float = HARMLESS

    @property
    def steps(self) -> int:
        return self.inputs.scaling.layout.steps

    def __call__(self, scaled: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, its calibrated variance, and the model's own variance."""
        mean, variance = self.unbounded(scaled, groups)
        mean = mean.clamp(-self.reach, self.reach)
        return mean, self.widening * variance + doubt(self.inputs.region(scaled), mean), variance

    def unbounded(self, scaled: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """The mean before `reach` limits it, and the model's own variance."""
        region, bounded = self.inputs.region, scaled.clamp(-1e3, 1e3)
        if self.centres is not None:
            bounded = bounded - self.centres[groups]
        mean, variance = self.predictor(bounded)
        if self.gains is not None:
            mean = mean + (region.segments(bounded) * self.gains[groups]).sum(dim=1)
        return mean, variance

    def with_noise(self, variance: Tensor, noise: Tensor) -> Tensor:
        """The variance where the usual errors' is `noise` times this stage's."""
        return variance + (noise - 1) * variance.clamp(max=self.spread**2)

    def estimate(self, rows: Tensor, grades: Tensor) -> Estimate:
        """From rows in plant units, which may have gaps and failed tags.

        A failed reading is replaced. The variance grows by the mean square change that other
        batches' readings make in its place, and the status names it only if that is not harmless.
        """
        scaled, groups, missing, stuck = self._mended(rows, grades)
        failed = missing | stuck
        scaled, wild, blame = self._without_wild(scaled)
        mean, variance, raw = self(scaled, groups)

        missing, stuck, matters = self._inputs(missing), self._inputs(stuck), wild.any(dim=1)
        for case in (matters | failed.any(dim=1)).nonzero()[:, 0]:
            replaced = failed[case] | self.columns(wild[case, None])[0]
            effect = self._effect(scaled[case], groups[case], replaced)
            matters[case] = failed[case].any() & (effect >= self.harmless**2 * variance[case])
            faulty = missing[case] | stuck[case]
            if matters[case] and faulty.sum() > 1:  # those that matter alone, or the worst
                alone = torch.zeros(len(faulty), dtype=scaled.dtype)
                for at in faulty.nonzero()[:, 0]:
                    own = failed[case] & self.columns(torch.arange(len(faulty))[None] == at)[0]
                    alone[at] = self._effect(scaled[case], groups[case], own)
                faulty &= alone >= min(alone.max(), self.harmless**2 * variance[case])
            missing[case] &= faulty & matters[case]
            stuck[case] &= faulty & matters[case]
            variance[case] += effect

        outside = blame.sum(dim=1) > 1
        status = np.select(
            [outside.numpy(), missing.any(dim=1).numpy(), stuck.any(dim=1).numpy()],
            ["outside_training", "input_missing", "input_stuck"],
            "ok",
        )
        blamed = (_worst(blame) | missing | stuck).numpy()
        std, raw_std = variance.sqrt().numpy(), raw.sqrt().numpy()
        return Estimate(mean.numpy(), std, raw_std, status, blamed, groups.numpy(), scaled)

    def repaired(self, rows: Tensor, grades: Tensor) -> Tensor:
        """Rows in plant units, with the readings that `estimate` replaces replaced."""
        scaled, groups, _, _ = self._mended(rows, grades)
        return self.inputs.unscaled(self._without_wild(scaled)[0], groups)

    def _mended(self, rows: Tensor, grades: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Scaled rows with their gaps filled, their groups, and what was missing and stuck."""
        scaling = self.inputs.scaling
        centred, groups = self.inputs.centred(rows, grades)
        missing, stuck = self.inputs.faults(rows, centred)
        filled = scaling.fill(centred.masked_fill(missing | stuck, torch.nan))
        return scaling(filled).clamp(-1e9, 1e9), groups, missing, stuck

    def _effect(self, row: Tensor, group: Tensor, columns: Tensor) -> Tensor:
        """The mean square change of the prediction when donors supply these columns."""
        rows = torch.cat([row[None], torch.where(columns, self.inputs.donors, row)])
        means = self(rows, group.expand(len(rows)))[0]
        return (means[1:] - means[0]).square().mean()

    def _without_wild(self, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Tags that put a batch outside the region but weigh nothing take their usual values.

        An odd duration or condition is no failed instrument, so it always counts. Also gives the
        wild inputs, and each input's share of the distance that is left.
        """
        blame, donors = self._blame(scaled), self.inputs.donors.double()
        wild, inputs = torch.zeros_like(blame, dtype=torch.bool), torch.arange(blame.shape[1])
        is_tag = inputs < self.inputs.scaling.layout.tags

        @cache
        def weight(at: int) -> float:
            swapped = torch.where(self.columns(inputs[None] == at), donors.roll(1, 0), donors)
            change = self.predictor(swapped)[0] - self.predictor(donors)[0]
            return float(change.square().mean()) / 2 / self.spread**2

        given = scaled
        for _ in range(WILD_ROUNDS):
            if not (worst := _worst(blame)).any():
                break
            seen = (wild | worst).any(dim=0)
            weights = torch.tensor([weight(at) if seen[at] else 0.0 for at in inputs.tolist()])
            more = wild | (worst & (weights < self.harmless**2) & is_tag)
            few = more.sum(dim=1) <= max(2, MOST_WILD * len(inputs))
            wild = torch.where(
                (few & (more.float() @ weights < self.harmless**2))[:, None], more, wild
            )
            scaled = scaled.masked_fill(self.columns(wild), 0)
            blame = self._blame(scaled)
        upset = blame.sum(dim=1, keepdim=True) > 1  # then they may be true readings after all
        kept = torch.where(self.columns(wild & upset), given.clamp(-UPSET, UPSET), scaled)
        return kept, wild & ~upset, blame

    def _blame(self, scaled: Tensor) -> Tensor:
        """Cases x inputs: their contributions to the distance from the region."""
        region, layout = self.inputs.region, self.inputs.scaling.layout
        blame = scaled.new_zeros(len(scaled), layout.tags + layout.extras)
        places = torch.from_numpy(region.segments.inputs())
        return blame.index_add_(1, places, region.contributions(scaled))

    def columns(self, inputs: Tensor) -> Tensor:
        """From marks of inputs (cases x (tags, then extras)) to those of their columns."""
        tags = self.inputs.scaling.layout.tags
        return unfold(inputs[:, None, :tags].expand(-1, self.steps, -1), inputs[:, tags:])

    def _inputs(self, columns: Tensor) -> Tensor:
        readings, extras = self.inputs.scaling.layout.split(columns)
        return torch.cat([readings.any(dim=1), extras], dim=1)


def _worst(blame: Tensor) -> Tensor:
    """The inputs that are most to blame for each batch that is outside the region."""
    return (blame.sum(dim=1, keepdim=True) > 1) & (blame >= blame.amax(dim=1, keepdim=True) / 2)


def calibrate(
    prepared: Prepared, task: BatchTask, fit: Fit, centres: np.ndarray
) -> tuple[Stage, np.ndarray]:
    """The stage, and its held-out prediction of each labelled batch.

    The task's rows are the prepared ones less their groups' `centres`.
    """
    labelled = task.labelled
    known = task.labels[labelled]
    gains, held_out = fit_gains(prepared, task, fit)
    reach = _reach(known, held_out)
    held_out = held_out.clip(-reach, reach)
    squares = (known - held_out) ** 2 + LEAST_VARIANCE
    added = doubt(torch.from_numpy(prepared.distances[labelled]), torch.from_numpy(held_out))
    variance, widening = fit.held_out_variance, 1.0
    if variance is None:
        variance = fit.predictor(torch.from_numpy(task.rows[labelled]))[1].numpy()
    for _ in range(30):  # until the scores have a mean square of 1
        scores = np.sqrt(squares / (widening * variance + added.numpy()))
        widening *= float(np.mean(scores**2))
    spread = float(np.sqrt(widening * variance.mean()))
    constant = np.mean((known - mean_of_others(known)) ** 2) + LEAST_VARIANCE
    skill = float(1 - squares.mean() / constant)
    own = gains, torch.from_numpy(centres) if centres.any() else None
    stage = Stage(prepared.inputs, fit.predictor, reach, widening, scores, spread, skill, *own)
    return stage, held_out


def _reach(labels: np.ndarray, held_out: np.ndarray) -> float:
    """A model may extrapolate only as far as its skill warrants."""
    unexplained = np.clip(
        np.mean((labels - held_out.clip(labels.min(), labels.max())) ** 2), 1e-3, 1
    )
    return float(np.clip(np.sqrt(1 - unexplained) / unexplained, *REACH) * np.abs(labels).max())
