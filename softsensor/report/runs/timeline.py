"""A continuous sensor's held-out period: predictions, flags and residuals on one time axis."""

from dataclasses import replace

import numpy as np

from softsensor.data.clock import format_times, to_pandas, usual_gap
from softsensor.data.grades import grade_runs
from softsensor.evaluation import wording
from softsensor.report.html import charts
from softsensor.report.html.blocks import Chart
from softsensor.report.html.charts import AMBER, BAND, BLUE, GREY, RED, Json, axis, hover, scatter
from softsensor.report.html.thinning import extremes, stretches
from softsensor.report.runs.accuracy import FLAGS, lab_markers, thinning_note, tooltip
from softsensor.report.runs.reading import Run, unguarded

MOST_POINTS = 10_000
MOST_STRETCHES = 600  # of the line, and of each flag
_THIN = 300  # a spell that fits into the period more often than this would hardly show as a bar
_MAIN, _FLAG, _RESIDUALS, _BETWEEN, _MARGINS = 290, 20, 90, 14, 65  # pixels
_GRADE_COLOURS = ("#c6dbef", "#fdd9b5", "#c7e9c0", "#dadaeb", "#fcc5c0", "#d9d9d9")
_COLOURS = {"off": GREY, "warming_up": GREY, "degraded": RED}  # the other flags are amber


class Timeline:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.clock = replace(run.sensor.clock, folds=())  # the file has the times as clocks show
        self.times = run.table.iloc[:, 0].astype("int64").to_numpy()
        self.gap = max(run.sensor.grid.gap, 3 * usual_gap(self.times))

    def places(self, times: np.ndarray) -> np.ndarray:
        """Positions on the axis. Plotly shows a time as written, and ignores its offset."""
        return format_times(times, self.clock).to_numpy() if self.clock.dated else times

    def names(self, rows: np.ndarray) -> list[str]:
        """These rows' times, as a reader is told them."""
        places = self.places(self.times[rows]).tolist()
        return [at.replace("T", " ") if self.clock.dated else f"Row {at}" for at in places]

    def chart(self) -> Chart:
        run, form = self.run, charts.digits(self.run["prediction"])
        x, measured = self.places(self.times[run.shown]), run["measured"][run.shown]
        residuals = measured - run["prediction"][run.shown]
        lines, thinned = self._prediction()
        present = set(run.table["status"].unique())
        flags = [flag for flag in FLAGS if flag in present]
        strips = [*flags, *["grade"] * ("grade" in run.table)]
        traces = [
            *lines,
            self._last_lab(form),
            *lab_markers(run, x, measured, (), "Lab result"),
            *lab_markers(run, x, residuals, (), yaxis="y2"),
            *(trace for place, flag in enumerate(flags) for trace in self._flag(flag, place)),
            *self._grades(len(flags)),
        ]
        strip = _FLAG * len(strips) + _BETWEEN * bool(strips)
        height = _MAIN + strip + _BETWEEN + _RESIDUALS
        above = (_RESIDUALS + _BETWEEN) / height
        margin = max(int(np.ptp(self.times)) // 150, 1)
        ends = np.array([self.times.min() - margin, self.times.max() + margin])
        zone = f"Time ({self.clock.zone})" if self.clock.zone else ""
        kind = axis(zone, type="date") if self.clock.dated else axis("Row", tickformat=",d")
        figure = charts.figure(
            traces,
            height + _MARGINS,
            xaxis=kind | {"anchor": "y2", "range": self.places(ends).tolist()},
            yaxis=axis(wording.quality(run.target), domain=[1 - _MAIN / height, 1]),
            yaxis2=axis("Residual", domain=[0, _RESIDUALS / height]),
            yaxis3=charts.named_rows(strips, domain=[above, above + _FLAG * len(strips) / height]),
            barmode="overlay",
            shapes=[charts.level(0, "y2")],
        )
        caption = f"{charts.ZOOM} A residual is lab minus prediction.{thinning_note(run)}"
        if thinned:
            caption += (
                f" The line keeps the highs and lows of {len(self.times):,} rows; every row is in "
                "predictions.csv."
            )
        return Chart("", caption, figure)

    def _prediction(self) -> tuple[list[Json], bool]:
        """The band and the line, broken where there is no prediction; and whether thinned."""
        mean, lower, upper = (self.run[name] for name in ("prediction", "lower", "upper"))
        rows = np.flatnonzero(np.isfinite(mean))
        peaks = extremes([mean[rows], -mean[rows], upper[rows], -lower[rows]], MOST_POINTS)
        firsts, lasts = stretches(rows, self.times, self.gap, MOST_STRETCHES)
        kept = np.unique(np.r_[rows[peaks], firsts, lasts, self.run.shown])
        parts = np.split(np.arange(len(kept)), kept.searchsorted(firsts[1:]))
        # The place -1 holds a NaN, which breaks a line and closes a band.
        line = np.concatenate([np.r_[part, -1] for part in parts])
        band = np.concatenate([np.r_[part, part[::-1] + len(kept), -1] for part in parts])
        x = np.array([*self.places(self.times[kept]).tolist(), None], object)
        edges = np.r_[upper[kept], lower[kept], np.nan][band]
        around = np.r_[x[:-1], x][band].tolist()
        label = tooltip(self.run, kept[line], "%{x}")
        style = {"color": BLUE, "width": 1.5 if len(kept) < 3000 else 1}
        return [
            scatter(
                "95% interval", around, edges, "none", fill="toself", fillcolor=BAND, **hover()
            ),
            scatter("Prediction", x[line].tolist(), np.r_[mean[kept], np.nan][line], "lines")
            | {"line": style, **label},
        ], len(kept) < len(rows)

    def _last_lab(self, form: str) -> Json:
        """Hidden until it is clicked in the legend."""
        values = self.run.details.values["last_lab"]
        rows = np.r_[0, np.flatnonzero(np.diff(values)) + 1, len(values) - 1]
        rows = rows[extremes([values[rows], -values[rows]], MOST_POINTS // 5)]
        x = self.places(self.times[rows]).tolist()
        style = {"line": {"color": GREY, "width": 1.5, "shape": "hv"}, "visible": "legendonly"}
        label = hover("%{x}", f"Last lab result %{{y:{form}}}")
        return scatter("Repeating the last result", x, values[rows], "lines", **style, **label)

    def _flag(self, flag: str, place: int) -> list[Json]:
        """A bar for each spell with the same tags to blame, and a tick in case it is too thin."""
        table = self.run.table
        rows, blame = np.flatnonzero(table["status"] == flag), table["blame"].cat
        codes = blame.codes.to_numpy()
        firsts, lasts = stretches(rows, self.times, self.gap, MOST_STRETCHES, codes)
        spells = np.split(codes[rows], rows.searchsorted(firsts[1:]))
        tags = blame.categories[[np.bincount(spell).argmax() for spell in spells]]
        labels = [
            f"{first if first == last else f'{first} to {last}'}<br>{flag} {charts.text(tag)}"
            for first, last, tag in zip(self.names(firsts), self.names(lasts), tags, strict=True)
        ]
        # A status holds until the next row, if that follows without a gap.
        ends = self.times[np.minimum(lasts + 1, len(self.times) - 1)]
        ends = np.where(ends - self.times[lasts] > self.gap, self.times[lasts], ends)
        starts = self.places(self.times[firsts]).tolist()
        colour, y = _COLOURS.get(flag, AMBER), np.full(len(firsts), place)
        both = {"yaxis": "y3", "hovertext": labels, "showlegend": False} | hover("%{hovertext}")
        lengths = self._lengths(self.times[firsts], ends)
        bars = {"type": "bar", "name": "", "orientation": "h", "base": starts, "width": 0.6}
        bars |= {"x": charts.array(lengths), "y": charts.array(y), "marker": {"color": colour}}
        thin = np.flatnonzero(ends - self.times[firsts] < np.ptp(self.times) / _THIN).tolist()
        tick = {"symbol": "line-ns", "size": 8, "line": {"color": colour, "width": 2}}
        ticks = scatter("", [starts[at] for at in thin], y[thin], "markers", marker=tick)
        return [bars | both, ticks | both | {"hovertext": [labels[at] for at in thin]}]

    def _grades(self, place: int) -> list[Json]:
        """A bar for each campaign, with its grade's name."""
        if "grade" not in self.run.table:
            return []
        grade = self.run.table["grade"].cat
        firsts = grade_runs(grade.codes.to_numpy())[:MOST_STRETCHES]
        codes, starts = grade.codes.to_numpy()[firsts], self.times[firsts]
        names = charts.texts(unguarded(grade.categories.to_series()).to_numpy()[codes])
        lengths = self._lengths(starts, np.append(starts[1:], self.times[-1]))
        marker = {"color": [_GRADE_COLOURS[code % len(_GRADE_COLOURS)] for code in codes]}
        bars = {"type": "bar", "name": "", "orientation": "h", "yaxis": "y3", "showlegend": False}
        bars |= {"base": self.places(starts).tolist(), "x": charts.array(lengths), "marker": marker}
        text = {
            "text": names,
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
        }
        return [bars | text | {"y": [place] * len(codes), "width": 0.9} | hover("%{text}")]

    def _lengths(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """On the axis: in rows, or in milliseconds as the plant's clocks show them."""
        if not self.clock.dated:
            return ends - starts
        first, last = (to_pandas(times, self.clock).tz_localize(None) for times in (starts, ends))
        return np.maximum((last - first).total_seconds() * 1000, 0)
