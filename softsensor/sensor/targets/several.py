"""The saved sensor of several qualities: one sensor for each, of any one kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from softsensor.data.record import Target
from softsensor.data.targets import notes_by_target
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class MultiTargetSensor(Stored, id="multi_target_sensor"):
    """All the sensors take the same rows. Each has its own grid, state and lab results."""

    sensors: dict[str, Any]  # by target

    @property
    def target(self) -> Target:
        """All of them, for a title."""
        return Target(", ".join(self.sensors))

    @property
    def tags(self) -> tuple[str, ...]:
        return next(iter(self.sensors.values())).tags

    @property
    def units(self) -> dict[str, str]:
        return next(iter(self.sensors.values())).units

    @property
    def notes(self) -> tuple[str, ...]:
        return notes_by_target({name: sensor.notes for name, sensor in self.sensors.items()})

    @property
    def metrics(self) -> dict[str, Any]:
        scores = {name: sensor.metrics for name, sensor in self.sensors.items() if sensor.metrics}
        return {"targets": scores} if scores else {}

    def listeners(self, target: str) -> list[ContinuousSensor]:
        """The sources of the other targets' sensors that take this target's results too."""
        return [
            source.sensor
            for sensor in self.sensors.values()
            for source in getattr(sensor, "sources", ())
            if source.sensor.target.name == target
        ]

    def snapshot(self) -> Callable[..., tuple[Tensor, Tensor]]:
        """From each target's inputs in turn: predictions and stds, each cases x targets."""
        parts = [(one.snapshot(), len(one.export_inputs())) for one in self.sensors.values()]

        def predict(*inputs: Tensor) -> tuple[Tensor, Tensor]:
            left = iter(inputs)
            outputs = [snapshot(*(next(left) for _ in range(count))) for snapshot, count in parts]
            means, stds = zip(*outputs, strict=True)
            return torch.stack(means, dim=1), torch.stack(stds, dim=1)

        return predict

    def export_inputs(self) -> dict[str, np.ndarray]:
        inputs = numbered([sensor.export_inputs() for sensor in self.sensors.values()])
        cases = min(map(len, inputs.values()))
        return {name: values[:cases] for name, values in inputs.items()}

    def export_metadata(self) -> dict[str, Any]:
        return {
            "targets": [
                {"target": name, "target_unit": sensor.target.unit} | sensor.export_metadata()
                for name, sensor in self.sensors.items()
            ]
        }

    @property
    def export_scope(self) -> str:
        scope = next(iter(self.sensors.values())).export_scope
        return f"Each target has its own inputs, and a column of each output. {scope}"


def numbered(inputs: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The ONNX inputs of all the targets: `readings_0` is the first one's `readings`."""
    return {f"{name}_{at}": each for at, own in enumerate(inputs) for name, each in own.items()}


def stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The lines of one target after those of another, with its name in the second column."""
    table = pd.concat(tables.values(), ignore_index=True)
    table.insert(1, "target", np.repeat([*tables], [len(each) for each in tables.values()]))
    return table
