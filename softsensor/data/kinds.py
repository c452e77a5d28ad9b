"""The kinds of data that a sensor is trained on."""

from softsensor.data.batches import BatchSet
from softsensor.data.record import Record
from softsensor.data.targets import MultiTarget
from softsensor.data.trajectories import TrajectorySet

Dataset = Record | BatchSet | TrajectorySet | MultiTarget
