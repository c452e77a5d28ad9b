"""The public batch data sets. Both come aligned, with steps in place of times."""

from typing import Any

import numpy as np

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.options import DataOptions
from softsensor.data.public.download import PublicFile
from softsensor.data.record import Target
from softsensor.errors import unknown_name

_SOURCE = (
    "https://raw.githubusercontent.com/kgdunn/multiblock-latent-variable-methods-matlab/"
    "eba17fb48d1bde77944bbb60038497eaf5c1b166/datasets"
)
FMC = PublicFile(
    "fmc_dryer/FMC.mat",
    f"{_SOURCE}/FMC.mat",
    "ff2293b0b21e6e48d88cd1464cf4acfec84692fb5d0bdbef7e253309fdf84154",
)
SBR = PublicFile(
    "sbr/SBR.mat",
    f"{_SOURCE}/SBR.mat",
    "de27624451e43f9b15eb366542d03172a8ffe46c5ce4658aa72b82194db9e19e",
)

FMC_TAGS = (
    "collector_level",
    "differential_pressure",
    "dryer_pressure",
    "agitator_power",
    "agitator_torque",
    "agitator_speed",
    "jacket_set_point",
    "jacket_temperature",
    "dryer_set_point",
    "dryer_temperature",
    "clock_time",
)
SBR_TAGS = (
    "styrene_flow",
    "butadiene_flow",
    "feed_temperature",
    "reactor_temperature",
    "cooling_temperature",
    "jacket_temperature",
    "latex_density",
    "conversion",
    "energy_release",
)
SBR_TARGETS = ("composition", "particle_size", "branching", "cross_linking", "polydispersity")


def fmc_dryer(options: DataOptions) -> BatchSet:
    """The initial chemistry is an input. `Zop` is not: it is known only when a batch ends."""
    target = _target(options, ("SolventConc",))
    file = _read(FMC)
    batches = _batches(file["batch_names"], file["X"], file["Zchem"], file["Y"][:, -1])
    conditions = tuple(name.strip() for name in file["Zchem_names"])
    return BatchSet(batches, FMC_TAGS, conditions, target)


def sbr(options: DataOptions) -> BatchSet:
    target = _target(options, SBR_TARGETS)
    file = _read(SBR)
    quality = file["Y"][:, SBR_TARGETS.index(target.name)]
    names = np.arange(len(quality)) + 1
    batches = _batches(names, file["X"], np.empty((len(names), 0)), quality)
    return BatchSet(batches, SBR_TAGS, (), target, simulated=True)


def _target(options: DataOptions, known: tuple[str, ...]) -> Target:
    name = options.target or known[0]
    if name not in known:
        raise unknown_name("target", name, known)
    return Target(name)


def _read(file: PublicFile) -> dict[str, Any]:
    from scipy.io import loadmat

    return loadmat(file.fetch(), squeeze_me=True)


def _batches(
    names: np.ndarray, readings: np.ndarray, conditions: np.ndarray, quality: np.ndarray
) -> tuple[Batch, ...]:
    trajectories = np.ascontiguousarray(readings).reshape(len(names), -1, readings.shape[1])
    steps = np.arange(trajectories.shape[1], dtype=float)
    return tuple(
        Batch(str(name), steps, trajectories[index], conditions[index], float(quality[index]))
        for index, name in enumerate(names)
    )
