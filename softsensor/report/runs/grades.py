"""What a continuous sensor has learnt of each grade."""

import numpy as np
import torch

from softsensor.data.clock import format_duration
from softsensor.evaluation import wording
from softsensor.evaluation.wording import number
from softsensor.report.html.blocks import Block, Cell, Table
from softsensor.report.runs.batch import scores_by
from softsensor.report.runs.reading import Run
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.influence import nudge

_TAGS, _CASES = 4, 8  # whose gains are shown; windows that those are averaged over


def grade_blocks(run: Run) -> list[Block]:
    sensor = run.sensor
    if not isinstance(model := sensor.model, GradedModel):
        return []
    predictor, points, history = model.predictor, model.predictor.points, sensor.history
    record = sensor.corrector.feedback.state.grades
    some = history.grid_rows[:: -(-len(history.grid_rows) // _CASES)]
    windows = torch.from_numpy(history.windows(some))
    departures = points.departures(windows[..., :-1], windows[..., -1].long()) * points.scale
    tags = model.drivers[:_TAGS][model.sensitivity[model.drivers[:_TAGS].numpy()] > 0]
    rises = points.scale[tags]
    rows: list[list[str | Cell]] = []
    for place, name in enumerate(sensor.state.grades.names[: predictor.trained]):
        windows[..., :-1], windows[..., -1] = departures + points.centres[place], place
        level, effects = record.means[place, None], np.empty(0)
        if len(tags):
            moves = nudge(predictor, windows, tags, rises[:, None].expand(-1, history.window))
            effects = model.scale.back(level + moves.mean(dim=1).numpy()) - model.scale.back(level)
        usual = number(model.scale.back(level).item())
        noise = f"{record.noise[place] ** 0.5:.1f}"
        rows.append([name, usual, noise, *(number(effect, "", "+") for effect in effects)])
    head = ["Grade", wording.with_unit("Usual result", run.target.unit), "Relative error"]
    for tag, rise in zip(tags.tolist(), rises.tolist(), strict=True):
        name = sensor.columns[tag]
        head.append(
            f"{name} {number(rise * model.health.scale[tag], sensor.units.get(name, ''), '+')}"
        )
    steps = predictor.rows_until(0.9)
    caption = (
        "The relative error is a grade's beside that of all. The last columns show what a lasting "
        "rise of the strongest tags does in each grade. A change of grade is 90% done after "
        f"{format_duration(steps * sensor.grid.step, sensor.clock)}."
    )
    return [*scores_by(run, "grade"), Table("What each grade has of its own", caption, head, rows)]
