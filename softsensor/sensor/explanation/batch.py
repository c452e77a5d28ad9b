"""Explains the final quality of batches, finished or running."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.stage import Estimate, Stage
from softsensor.sensor.explanation.columns import explanation_columns
from softsensor.sensor.explanation.shapley import shapley_values


class BatchExplanation:
    """Gathers the effects stage by stage. Each input's is that of its departure from the mean
    batch of its group, over its whole course. A batch that no stage has predicted has none."""

    def __init__(self, count: int, names: Sequence[str], levels: np.ndarray, group: str) -> None:
        """`levels` are those of the groups, and `group` is what such a one is called."""
        self.names, self.levels = [*names, *[group] * (len(levels) > 1)], levels
        self.effects = np.zeros((count, len(names)))
        self.starts = np.zeros((count, len(levels)))  # the mean of each group's mean batch

    @torch.inference_mode()
    def add(self, stage: Stage, cases: np.ndarray, found: Estimate) -> None:
        """For the batches with these numbers, and what the stage has made of them."""
        assert found.scaled is not None
        # A running batch outside training gets its group's level, whatever its readings.
        used = (found.status != "outside_training") | (found.mean != 0)
        cases, scaled, groups = cases[used], found.scaled[used], found.groups[used]

        def mean(group: int, rows: Tensor) -> Tensor:
            return stage.unbounded(rows, torch.full((len(rows),), group))[0]

        baseline = scaled.new_zeros(1, scaled.shape[1])
        layout = stage.inputs.scaling.layout  # an early stage lacks the last durations
        members = stage.columns(torch.eye(layout.tags + layout.extras, dtype=torch.bool))
        starts = torch.cat([mean(group, baseline) for group in range(len(self.levels))])
        self.starts[cases] = starts.clamp(-stage.reach, stage.reach).numpy()
        for group in np.unique(groups).tolist():
            own = groups == group
            effects = shapley_values(partial(mean, group), scaled[own], baseline, members).numpy()
            # The stage's reach cuts all of a batch's effects alike, as a bound of the target does.
            total = effects.sum(axis=1)
            end = (float(starts[group]) + total).clip(-stage.reach, stage.reach)
            kept = end - self.starts[cases[own], group]
            share = np.divide(kept, total, out=np.ones_like(total), where=np.abs(total) > 1e-9)
            self.effects[cases[own], : len(members)] = effects * share[:, None]

    def columns(
        self, scale: TargetScale, groups: np.ndarray, mean: np.ndarray, corrected: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`mean` is the stages', without the groups' levels."""
        starts = self.starts + self.levels
        usual, model, effects = starts.mean(axis=1), mean + self.levels[groups], self.effects
        if len(self.levels) > 1:
            effects = np.column_stack([effects, model - effects.sum(axis=1) - usual])
        return explanation_columns(scale, self.names, usual, effects, model, corrected)
