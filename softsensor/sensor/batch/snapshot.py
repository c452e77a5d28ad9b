"""A batch sensor at one moment, as plain tensor operations that ONNX can export."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.batch.unfolding import unfold
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.run_to_run.feedback import BatchFeedback
from softsensor.sensor.batch.stage import Stage


@dataclass(frozen=True, eq=False)
class BatchSnapshot:
    """It takes finished batches, and its spread holds although it gets no more lab results."""

    stage: Stage
    scale: TargetScale
    by_group: Tensor  # groups x (offset, its variance, noise)
    unseen_variance: float

    @classmethod
    def of(cls, stage: Stage, scale: TargetScale, feedback: BatchFeedback | None) -> Self:
        if feedback is None:
            return cls(stage, scale, torch.tensor([[0.0, 0.0, 1.0]]).double(), 0.0)
        by_group = torch.from_numpy(np.column_stack([*feedback.lasting(), feedback.noises]))
        return cls(stage, scale, by_group, float(feedback.unseen_variance))

    def __call__(
        self, trajectories: Tensor, extras: Tensor, grade: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The prediction and its std in plant units, from what `BatchSensor.aligned` gives."""
        rows, stage = unfold(trajectories.double(), extras.double()), self.stage
        grade = torch.zeros_like(rows[:, 0], dtype=torch.int64) if grade is None else grade
        centred, groups = stage.inputs.centred(rows, grade)
        mean, variance, _ = stage(stage.inputs.scaling(centred), groups)
        offset, drifted, noise = self.by_group[groups].unbind(dim=1)
        variance = stage.with_noise(variance, noise) + drifted + (grade < 0) * self.unseen_variance
        mean = mean + offset
        return self.scale.back(mean), self.scale.back_std(mean, variance.sqrt())
