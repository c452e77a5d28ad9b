"""Explains the predictions that a continuous sensor has just made."""

from collections.abc import Sequence
from dataclasses import fields, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.predictor import GradedPredictor
from softsensor.models.knowledge.graded import ShapedGrades
from softsensor.models.task import CHUNK
from softsensor.sensor.explanation.columns import explanation_columns
from softsensor.sensor.explanation.predictors import Explainer, explainer, with_shaping
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.history import History
from softsensor.sensor.model import Model

_ROUNDING = 1e-6  # of the model's mean in float32; a smaller lab correction is none
_PREPARED: WeakKeyDictionary[Model, tuple[float, Explainer]] = WeakKeyDictionary()


@torch.inference_mode()
def explained(
    model: Model, history: History, times: np.ndarray, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """The columns for the rows at these times. `names` are those of the windows' columns."""
    if model not in _PREPARED:
        _PREPARED[model] = _prepare(model, history.window)
    usual, effects_of = _PREPARED[model]
    points, rows = np.unique(history["times"].searchsorted(times, "right") - 1, return_inverse=True)
    outputs, corrected = model.at(history, points), history["predicted"][points, 0]
    cases = max(1, CHUNK // (history.window * len(names)))
    parts = [
        effects_of(torch.from_numpy(history.windows(points[at:][:cases])))
        for at in range(0, len(points), cases)
    ]
    effects = torch.cat(parts).double().numpy()
    as_it_is = np.isclose(corrected, outputs.mean, _ROUNDING, _ROUNDING)
    effects[history["idle"][points] & (outputs.failed > 0) & ~as_it_is] = 0  # the lab's level alone
    mean, start = np.where(as_it_is, corrected, outputs.mean), np.full(len(points), usual)
    columns = explanation_columns(model.scale, names, start, effects, mean, corrected)
    return {name: column[rows] for name, column in columns.items()}


def _prepare(model: Model, window: int) -> tuple[float, Explainer]:
    """The mean with every tag at its training mean, and the effects of leaving there."""
    if isinstance(model, GradedModel):
        return _with_grades(model.predictor, window)
    centre = torch.from_numpy(model.health.centre * (not model.health.standardise)).float()
    baseline = centre.repeat(1, window, 1)
    return float(model.predictor(baseline)[0]), explainer(model.predictor, baseline)


def _with_grades(predictor: GradedPredictor, window: int) -> tuple[float, Explainer]:
    """The last effect is the grade's: that of the tags standing where this grade holds them, and
    not where the average grade does. A tag's is that of its departure from there."""
    if isinstance(predictor, ShapedGrades):
        parts = {field.name: getattr(predictor, field.name) for field in fields(GradedPredictor)}
        usual, inner = _with_grades(GradedPredictor(**parts), predictor.shaping.window)
        shaping, baseline = predictor.shaping, torch.zeros(1, window, len(predictor.shaping.shown))
        return usual + float(shaping.split(baseline)[1]), with_shaping(inner, shaping, baseline)
    points = predictor.points
    origin = torch.zeros(1, window, len(points.scale))
    shared, at_origin = explainer(predictor.shared, origin), predictor.shared(origin)[0]
    flat = replace(predictor, shared=lambda moved: (at_origin.expand(len(moved)),) * 2)

    def centres(numbers: Tensor) -> Tensor:
        return points.centres[numbers.clamp(max=predictor.trained)]

    def levels(numbers: Tensor) -> Tensor:
        return flat(torch.cat([centres(numbers), numbers[..., None]], dim=2))[0]

    usual = float(levels(torch.arange(predictor.trained)[:, None].repeat(1, window)).mean())

    def effects(windows: Tensor) -> Tensor:
        readings, numbers = windows[..., :-1], windows[..., -1].long()
        away, moved = points.away(readings, numbers), points.departures(readings, numbers)
        gains, tags = predictor.shares(windows) @ predictor.gains, predictor.filtered_tags
        own = shared(moved) * (1 + gains[:, :1])
        own += ((away - moved) * predictor.linear).sum(dim=1) * points.scale
        own.index_add_(1, tags, gains[:, 1:] * (away[..., tags] * predictor.filters).sum(dim=1))
        return torch.column_stack([own, levels(numbers) - usual])

    return usual, effects
