"""Which tags a model leans on, and with what delay."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import CHUNK, Predictor
from softsensor.preprocessing.lags import lag_averages, lag_knots

if TYPE_CHECKING:
    from softsensor.sensor.continuous import ContinuousSensor

_CASES, _KNOTS, _DETAILED = 16, 32, 20


@dataclass(frozen=True, eq=False)
class Influence:
    tag: str
    share: float  # of all the tags' importance
    effect: float  # of a lasting rise of one standard deviation, in the target's units
    delay: int  # at which the response is strongest, as a duration
    lags: np.ndarray  # durations
    response: np.ndarray  # the effect of such a rise for one grid step, that long ago


def nudge(predictor: Predictor, windows: Tensor, tags: Tensor, changes: Tensor) -> Tensor:
    """The mean's change (changes x cases) as each change (changes x window) is added to its tag."""
    results = []
    with torch.inference_mode():
        for part in torch.arange(len(tags)).split(max(1, CHUNK // windows.numel())):
            nudged = windows.repeat(len(part), 1, 1, 1)
            nudged[torch.arange(len(part)), :, :, tags[part]] += changes[part, None]
            results.append(predictor(nudged.flatten(0, 1))[0].view(len(part), -1))
        return torch.cat(results) - predictor(windows)[0]


def sensitivity(predictor: Predictor, windows: Tensor, spreads: np.ndarray) -> np.ndarray:
    """The mean square effect of each tag's being wrong by its spread over the newer half of the
    window, or over all of it, whichever is larger."""
    window, tags = windows.shape[1:]
    shapes = torch.stack([torch.ones(window), torch.arange(window) >= window // 2]).unique(dim=0)
    changes = (shapes[:, None] * torch.from_numpy(spreads).float()[:, None]).flatten(0, 1)
    effects = nudge(predictor, windows, torch.arange(tags).repeat(len(shapes)), changes)
    return effects.square().mean(dim=1).view(-1, tags).amax(dim=0).double().numpy()


def influence(sensor: "ContinuousSensor") -> list[Influence]:
    """The tags that matter most, strongest first, judged on the sensor's recent readings."""
    history, model, step = sensor.history, sensor.model, sensor.grid.step
    rows = history.grid_rows
    whole = history.usable(rows)
    rows = rows[whole] if whole.any() else rows[-1:]
    windows = history.windows(rows[:: -(-len(rows) // _CASES)])
    averages, widths = lag_averages(history.window, _KNOTS)
    lags = np.rint(lag_knots(history.window, _KNOTS)).astype(np.int64) * step
    importance = np.sqrt(model.sensitivity)
    with torch.inference_mode():
        mean = model.predictor(windows)[0].double().numpy()
    unit = float(model.scale.back_std(mean, np.full_like(mean, 1e-3)).mean()) / 1e-3
    found = []
    for tag in np.argsort(-importance, kind="stable")[:_DETAILED].tolist():
        if importance[tag] <= 1e-6 * importance.max():
            break
        spread = float(model.health.spreads[tag])
        changes = (
            torch.cat([averages * widths[:, None], torch.ones(1, history.window)]) * spread / 2
        )
        tags = torch.full((len(changes),), tag)
        up, down = (nudge(model.predictor, windows, tags, c) for c in (changes, -changes))
        effects = (up - down).double().numpy() * unit
        response = effects[:-1] / widths.numpy()[:, None]
        delay = int(lags[np.abs(response.mean(axis=1)).argmax()])
        share, effect = float(importance[tag] / importance.sum()), float(effects[-1].mean())
        found.append(Influence(sensor.tags[tag], share, effect, delay, lags, response.mean(axis=1)))
    return found
