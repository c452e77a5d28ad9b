"""The sections of the page for the quality during a batch."""

import numpy as np

from softsensor.data.record import Clock
from softsensor.evaluation import wording
from softsensor.evaluation.wording import count, number, percent
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Notes, Table
from softsensor.report.runs.accuracy import accuracy_blocks, flag_table
from softsensor.report.runs.batch import scores_by
from softsensor.report.runs.reading import Run
from softsensor.report.runs.timeline import Timeline
from softsensor.report.runs.worst_misses import worst_misses
from softsensor.sensor.influence import influence

_LENGTH, _BETWEEN = 10**6, 10**5  # on the chart's axis: the longest batch, and the gap after each
_MOST_TICKS, _NARROW_TICKS, _MOST_BATCHES, _LISTED = 30, 6, 30, 20


class BatchTimeline(Timeline):
    """The held-out batches side by side, each by its age."""

    def __init__(self, run: Run) -> None:
        self.run, self.clock, self.gap = run, Clock(), _BETWEEN - 1
        names, ages = run["batch"], run["age"]
        self.firsts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
        steps = np.diff(np.rint(ages / (ages.max() or 1) * _LENGTH), prepend=0).clip(1, self.gap)
        steps[self.firsts] = _BETWEEN
        self.times = steps.astype(np.int64).cumsum()

    def names(self, rows: np.ndarray) -> list[str]:
        axis = self.run.sensor.axis
        pairs = zip(self.run["batch"][rows], self.run["age"][rows] * axis.age_unit, strict=True)
        return [f"{name} at {axis.describe(age)}" for name, age in pairs]

    def chart(self) -> Chart:
        chart = super().chart()
        for trace in chart.figure["data"]:  # a place on this axis would tell a reader nothing
            if "%{x}" in trace.get("hovertemplate", ""):
                rows = self.times.searchsorted([x or 0 for x in trace["x"]])
                trace["text"] = charts.texts(self.names(rows))
                trace["hovertemplate"] = trace["hovertemplate"].replace("%{x}", "%{text}")
        ticks = self.firsts[:: -(-len(self.firsts) // _MOST_TICKS)]
        labels = [charts.text(name, 20) for name in self.run["batch"][ticks]]
        every = -(-len(ticks) // _NARROW_TICKS)
        chart.figure["layout"]["xaxis"] |= charts.axis(
            "Each batch from its start",
            tickvals=self.times[ticks].tolist(),
            ticktext=labels,
            shorttext=["" if at % every else label for at, label in enumerate(labels)],
        )
        return chart


def describe(run: Run) -> tuple[list[str], dict[str, list[Block]]]:
    """The facts under the title, and the sections."""
    timeline = BatchTimeline(run)
    misses = worst_misses(run, lambda line: timeline.names(np.array([line]))[0])
    groups = [*scores_by(run, "grade"), *scores_by(run, "campaign")]
    return ["quality during a batch", f"held out: {count(len(timeline.firsts), 'batch')}"], {
        "The held-out batches": [
            timeline.chart(),
            *flag_table(run),
            misses,
            _batches(run),
            *groups,
        ],
        "Accuracy": accuracy_blocks(run, timeline.names(run.shown)),
        "Which inputs matter": [_inputs(run)],
    }


def handling(run: Run) -> list[Block]:
    """How the sensor treats the data, to go beside the run's notes."""
    sensor, values = run.sensor, run.details.values
    rows = [
        ["Batches that the saved sensor learnt from", f"{len(sensor.fitted.trained_on):,}"],
        ["Tags and initial conditions", f"{len(sensor.tags):,}"],
        ["Running totals", f"{len(sensor.fitted.inputs.totalled):,}"],
        ["Step of the model's grid", sensor.axis.describe(sensor.grid.step)],
        ["From a sample to its lab result", sensor.axis.describe(sensor.lab_delay)],
        ["Lab results scored", f"{values['scored']:,}"],
    ]
    figures, aside = Table("In figures", "", [], rows, "half"), values["set_aside"]
    results = zip(aside["batch"], aside["age"], aside["measured"], strict=True)
    lines = [
        [Cell(name), sensor.axis.describe(age), f"{value:.10g}"] for name, age, value in results
    ]
    caption = (
        f"The sensor did not believe {count(len(lines), 'held-out result')}, at least until the "
        "next one came. The scores still count them. Check them against the lab's records."
    )
    head = ["Batch", "Age", wording.quality(run.target)]
    table = Table("Lab results that were set aside", caption, head, lines[:_LISTED])
    return [figures, table] if lines else [figures]


def _batches(run: Run) -> Table:
    worst = sorted(run.metrics["batches"].items(), key=lambda item: -item[1]["rmse"])
    rows: list[list[str | Cell]] = []
    for name, own in [("All batches", run.metrics), *worst[:_MOST_BATCHES]]:
        others = (own["baselines"][key]["rmse"] for key in ("last_lab", "usual_course", "ridge"))
        errors = [own["rmse"], *others]
        cells = [Cell(number(error), best=error == min(errors)) for error in errors]
        rows.append([Cell(name), *cells, percent(own["coverage95"])])
    head = ["Batch", "This sensor", "The last result", "The usual course", "Ridge regression"]
    caption = (
        f"{wording.with_unit('RMSE', run.target.unit)}, worst first, with the least marked. The "
        "usual course is the training batches' median result at the same age."
    )
    if len(worst) > _MOST_BATCHES:
        caption += f" These are {_MOST_BATCHES} of {len(worst):,}; metrics.json has them all."
    return Table("By batch", caption, [*head, "The 95% interval held"], rows)


def _inputs(run: Run) -> Block:
    example = run.sensor.fitted.example
    if not (found := influence(example)):
        return Notes("", "", ["This model's prediction does not depend on any input."])
    rows: list[list[str | Cell]] = [
        [
            Cell(each.tag),
            Cell(percent(each.share), bar=each.share / found[0].share),
            number(each.effect, run.target.unit, "+"),
        ]
        for each in found
    ]
    caption = (
        "What the saved model leans on. A total is a tag summed over the batch so far. Inputs "
        "that rise together share their weight, so this does not show cause and effect."
    )
    head = ["Input", "Weight", "A rise of one standard deviation moves the prediction by"]
    return Table("Weights", caption, head, rows)
