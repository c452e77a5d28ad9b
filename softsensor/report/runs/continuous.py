"""The sections of a continuous sensor's page."""

import numpy as np

from softsensor.data.clock import DAY, HOUR, MINUTE, SECOND, format_duration, format_time
from softsensor.evaluation import wording
from softsensor.evaluation.wording import count, number, percent
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Notes, Table
from softsensor.report.runs.accuracy import accuracy_blocks, flag_table
from softsensor.report.runs.formula import formula_blocks
from softsensor.report.runs.grades import grade_blocks
from softsensor.report.runs.reading import Run
from softsensor.report.runs.timeline import Timeline
from softsensor.report.runs.worst_misses import worst_misses
from softsensor.sensor.influence import Influence, influence

_LISTED_SUSPECTS = 20
_VISIBLE = 0.1  # of the strongest response; the chart ends where no tag reaches that any more
_TICKED_LAGS = 8  # up to so many columns, each has its own tick
_OPPOSITES = [[0, charts.BLUE], [0.5, "#f7f7f7"], [1, charts.ORANGE]]


def describe(run: Run) -> tuple[list[str], dict[str, list[Block]]]:
    """The facts under the title, and the sections."""
    timeline = Timeline(run)
    first, last = (format_time(time, timeline.clock) for time in timeline.times[[0, -1]])
    misses = worst_misses(run, lambda line: timeline.names(np.array([line]))[0])
    facts = [f"protocol {run.settings['protocol']['name']}", f"held out: {first} to {last}"]
    return facts, {
        "The formula": formula_blocks(run),
        "The held-out period": [timeline.chart(), *flag_table(run), misses],
        "Accuracy": accuracy_blocks(run, timeline.names(run.shown)),
        "Grades": grade_blocks(run),
        "Which tags matter": _tags(run),
    }


def handling(run: Run) -> list[Block]:
    """How the sensor treats the data, to go beside the run's notes."""
    sensor, values = run.sensor, run.details.values
    grid, clock = sensor.grid, sensor.clock
    rows = [
        ["Tags", f"{len(sensor.tags):,}"],
        ["Step between predictions", format_duration(grid.step, clock)],
        ["How far back the model looks", format_duration((grid.window - 1) * grid.step, clock)],
        ["From a sample to its lab result", format_duration(sensor.lab_delay, clock)],
        ["Lab results before the held-out period", f"{values['trained_on']:,}"],
        ["Lab results scored", f"{values['scored']:,}"],
    ]
    blocks: list[Block] = [Table("In figures", "", [], rows, "half")]
    times, results = values["suspects"]["sampled"], values["suspects"]["values"]
    if len(times):
        newest = slice(-_LISTED_SUSPECTS, None)
        pairs = zip(times[newest], results[newest], strict=True)
        lines = [[format_time(time, clock), f"{result:.10g}"] for time, result in pairs]
        caption = (
            f"The readings cannot explain {count(len(times), 'result')}, which the sensor did not "
            "learn from. The scores still count them. Check them against the lab's records."
        )
        if len(times) > len(lines):
            caption += f" These are the newest {len(lines)}."
        head = ["Sampled", wording.quality(run.target)]
        blocks.append(Table("Lab results that were set aside", caption, head, lines))
    return blocks


def _tags(run: Run) -> list[Block]:
    found = influence(run.sensor)
    if not found:
        return [Notes("", "", ["This model's prediction does not depend on any tag."])]
    sensor, has_past = run.sensor, len(found[0].lags) > 1
    rows: list[list[str | Cell]] = []
    for each in found:
        spread = sensor.model.health.scale[sensor.columns.index(each.tag)]
        delay = format_duration(each.delay, sensor.clock) if each.delay else "at once"
        rows.append(
            [
                Cell(each.tag, run.details.descriptions.get(each.tag, "")),
                Cell(percent(each.share), bar=each.share / found[0].share),
                number(spread, sensor.units.get(each.tag, "")),
                number(each.effect, run.target.unit, "+"),
                *([delay] if has_past else []),
            ]
        )
    head = ["Tag", "Weight", "A lasting rise of", "moves the prediction by"]
    caption = (
        "What the saved model leans on, for a rise of one standard deviation. The delay is where "
        "the response peaks. Tags that move together share their weight, so this does not show "
        "cause and effect."
    )
    if len(found) < (inputs := len(sensor.knowledge.inputs(sensor.tags))):
        caption += f" These are the strongest {len(found)} of {inputs:,} tags."
    table = Table("Weight and delay", caption, head + ["Delay"] * has_past, rows)
    return [table, _responses(run, found)] if has_past else [table]


def _responses(run: Run, found: list[Influence]) -> Chart:
    responses = np.array([each.response for each in found])
    strongest = np.abs(responses).max(axis=0)
    visible = np.flatnonzero(strongest >= _VISIBLE * strongest.max()).max(initial=0)
    shown = visible + 2  # one blank column shows that the response has ended
    lags, sizes = found[0].lags[:shown], {"days": DAY, "hours": HOUR, "minutes": MINUTE}
    unit, size = next(((u, s) for u, s in sizes.items() if lags[-1] >= 2 * s), ("seconds", SECOND))
    if not run.sensor.clock.dated:
        unit, size = "rows", 1
    trace = {
        "type": "heatmap",
        "x": charts.array(lags / size),
        "z": charts.array(responses[:, :shown]),
        "text": [[charts.text(each.tag)] * len(lags) for each in found],
        "zmid": 0,
        "ygap": 2,
        "colorscale": _OPPOSITES,
        "colorbar": {
            "thickness": 10,
            "outlinewidth": 0,
            "title": {"text": charts.text(run.target.unit)},
        },
    } | charts.hover("%{text}", f"%{{x:.3~g}} {unit} ago", "Effect %{z:.3~g}")
    x = charts.axis(f"How long ago the tag rose ({unit})", showgrid=False)
    if len(lags) <= _TICKED_LAGS:
        x |= {"tickvals": (lags / size).tolist(), "tickformat": ".3~g"}
    y = charts.named_rows([each.tag for each in found], showgrid=False)
    caption = (
        "The effect of a brief rise, by its age. Orange raises the prediction; blue lowers it."
    )
    if shown < len(found[0].lags):
        memory = format_duration(found[0].lags[-1], run.sensor.clock)
        caption += f" The model looks back {memory}, but older readings hardly count."
    figure = charts.figure([trace], 110 + 22 * len(found), xaxis=x, yaxis=y)
    return Chart("Response over time", caption, figure)
