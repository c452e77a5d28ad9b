"""Which tags a model leans on, and with what delay."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import CHUNK, Predictor
from softsensor.preprocessing.lags import lag_averages, lag_knots
from softsensor.sensor.monitoring.effects import Effects

if TYPE_CHECKING:
    from softsensor.sensor.continuous import ContinuousSensor

_CASES = 16  # windows that an effect is averaged over
_DETAILED = 20  # tags whose response is worked out lag by lag
_KNOTS, _FAULT_KNOTS = 32, 10  # lags at which it is, for a report and for weighing faults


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
    window, tags = windows.shape[1], len(spreads)
    shapes = torch.stack([torch.ones(window), torch.arange(window) >= window // 2]).unique(dim=0)
    changes = (shapes[:, None] * torch.from_numpy(spreads).float()[:, None]).flatten(0, 1)
    effects = nudge(predictor, windows, torch.arange(tags).repeat(len(shapes)), changes)
    return effects.square().mean(dim=1).view(-1, tags).amax(dim=0).double().numpy()


def fault_effects(
    predictor: Predictor, windows: Tensor, spreads: np.ndarray, sensitivity: np.ndarray
) -> Effects:
    """Measures on these training windows what each lag of each tag, and a cold start, are worth."""
    window, importance = windows.shape[1], np.sqrt(sensitivity)
    response = np.tile(importance / window, (window, 1))
    if window == 1:
        return Effects(response, np.zeros(1))
    averages, widths = lag_averages(window, _FAULT_KNOTS)
    tags = np.argsort(-importance, kind="stable")[:_DETAILED]
    changes = torch.from_numpy(spreads[tags]).float()[:, None, None] * averages * widths[:, None]
    numbers = torch.from_numpy(tags).repeat_interleave(len(widths))
    cases = windows[:: -(-len(windows) // (_CASES // 2))]
    moves = nudge(predictor, cases, numbers, changes.flatten(0, 1))
    bands = moves.square().mean(dim=1).sqrt().view(len(tags), -1).double().numpy()
    shares = bands / np.maximum(bands.sum(axis=1, keepdims=True), 1e-300)
    response[:, tags] = (shares @ averages.numpy()).T * np.maximum(importance[tags], bands.max(1))

    ages, places = np.rint(lag_knots(window, _FAULT_KNOTS)).astype(int), torch.arange(window)
    with torch.inference_mode():
        cold = [predictor(windows[:, places.clamp(min=window - 1 - age)])[0] for age in ages]
    errors = (torch.stack(cold) - cold[-1]).square().mean(dim=1).sqrt().double().numpy()
    errors = np.maximum.accumulate(errors[::-1])[::-1]
    return Effects(response, np.interp(np.arange(window), ages, errors))


def influence(sensor: "ContinuousSensor") -> list[Influence]:
    """The tags that matter most, strongest first, judged on the sensor's recent readings."""
    history, model, step = sensor.history, sensor.model, sensor.grid.step
    rows = history.grid_rows
    whole = history.usable(rows)
    rows = rows[whole] if whole.any() else rows[-1:]
    windows = torch.from_numpy(history.windows(rows[:: -(-len(rows) // _CASES)]))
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
        name = sensor.columns[tag]
        found.append(Influence(name, share, effect, delay, lags, response.mean(axis=1)))
    return found
