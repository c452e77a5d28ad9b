"""Groups of batches that ran alike: the grades, and within a grade any recipes that readings show.

Each group has its own usual batch, and models see a batch's departure from that. So all groups
teach one model, and the large differences between them do not drown the small ones within.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.axes import principal_axes
from softsensor.preprocessing.batch.unfolding import Layout, Scaling, unfold
from softsensor.storage import Stored

# Recipes are told apart only where the case is plain, as models cannot interpolate between them.
LEAST_RECIPE = 12  # batches
LEAST_GAP = 4.0  # the empty span between two recipes, in standard deviations within them
LEAST_STEP = 0.5  # the same, in those of all the batches: a reading's last digit is no gap
LEAST_EXPLAINED = 0.15  # of the variance of all inputs; one pump's duty makes no recipe
SAMPLED_STEPS = 12  # at which a batch is compared with a group


@dataclass(frozen=True, eq=False)
class Groups(Stored, id="batch_groups"):
    grades: Tensor  # of each group: the number of its grade
    shifts: Tensor  # groups x columns: its mean batch less the overall one; NaN where it has none

    def nearest(self, rows: Tensor, grades: Tensor, scaling: Scaling) -> Tensor:
        """The group of its own grade, or of any for grade -1, with the least Σ log(1 + z²).

        z is a reading's scaled departure from the group's mean batch, so a few wild ones cannot
        decide. A second sum has its departure from the whole range of that mean batch, which still
        tells where a long wait has put the batch out of step.
        """
        layout, costs = scaling.layout, []
        own, shifts = _sampled(scaling(rows), layout), _sampled(self.shifts / scaling.scale, layout)
        readings, scale = (_steps(each, layout) for each in (rows, scaling.scale[None]))
        means = scaling.mean + torch.where(self.shifts.isnan(), 0.0, self.shifts)
        for group, mean in enumerate(layout.split(means)[0]):
            beyond = readings - readings.maximum(mean.amin(dim=0)).minimum(mean.amax(dim=0))
            costs.append(_cost(own - shifts[group]) + _cost((beyond / scale).flatten(1)))
        foreign = (grades[:, None] != self.grades) & (grades[:, None] >= 0)
        return torch.where(foreign, torch.inf, torch.stack(costs, dim=1)).argmin(dim=1)

    def centred(self, rows: Tensor, groups: Tensor, mean: Tensor) -> Tensor:
        """Rows without their groups' shifts. What a group never has, as a phase, is no gap."""
        shifts = self.shifts[groups]
        return torch.where(shifts.isnan(), mean, rows - shifts)


def find_groups(rows: Tensor, layout: Layout, grades: np.ndarray) -> np.ndarray:
    """Each batch's group. They are numbered by grade, and within one from the largest down."""
    features, groups = _sampled(rows, layout).numpy(), np.zeros(len(rows), int)
    found = [
        members
        for grade in np.unique(grades)
        for members in sorted(_recipes(features, np.flatnonzero(grades == grade)), key=len)[::-1]
    ]
    for group, members in enumerate(found):
        groups[members] = group
    return groups


def _steps(rows: Tensor, layout: Layout) -> Tensor:
    """Cases x a few steps x tags."""
    stride = max(1, layout.steps // SAMPLED_STEPS)
    return layout.split(rows)[0][:, stride // 2 :: stride]


def _sampled(rows: Tensor, layout: Layout) -> Tensor:
    return unfold(_steps(rows, layout), layout.split(rows)[1])


def _cost(departures: Tensor) -> Tensor:
    return (1 + torch.where(departures.isnan(), 1.0, departures.square())).log().mean(dim=1)


def _recipes(features: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    """Splits the batches at a wide gap in a feature or a principal axis, and each side again."""
    count, least = len(members), max(LEAST_RECIPE, len(members) // 100)
    if count < 2 * least:
        return [members]
    own = torch.from_numpy(features[members])
    x = torch.where(own.isnan(), own.nanmedian(dim=0).values, own).nan_to_num().numpy()
    x = x.clip(*np.sort(x, axis=0)[[least // 2, -1 - least // 2]])
    spread = x.std(axis=0)
    x = (x - x.mean(axis=0)) / np.where(spread > 1e-9 * np.abs(x).max(axis=0), spread, np.inf)
    candidates = np.hstack([x, x @ principal_axes(x, 3)])
    ranked, sizes = np.sort(candidates, axis=0), np.arange(least, count - least + 1)
    gaps = np.diff(ranked, axis=0)[sizes - 1]
    least_gap = LEAST_STEP * candidates.std(axis=0)
    best, most = None, LEAST_EXPLAINED * np.vdot(x, x)
    for at in np.flatnonzero(gaps.max(axis=0) > least_gap):
        clusters = np.split(ranked[:, at], sizes[gaps[:, at] > least_gap[at]])
        side = candidates[:, at] >= ranked[sizes[gaps[:, at].argmax()], at]
        if gaps[:, at].max() > LEAST_GAP * max(cluster.std() for cluster in clusters):
            explained = np.sum((side @ x) ** 2) / (count * side.var())
            best, most = (side, explained) if explained > most else (best, most)
    if best is None:
        return [members]
    return _recipes(features, members[best]) + _recipes(features, members[~best])
