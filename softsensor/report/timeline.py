"""A continuous sensor's held-out period: predictions, flags and residuals on one time axis."""

from dataclasses import replace

import numpy as np

from softsensor.data.clock import format_times, usual_gap
from softsensor.report import charts, wording
from softsensor.report.accuracy import FLAGS, lab_markers, thinning_note
from softsensor.report.charts import AMBER, BAND, BLUE, GREY, Json, axis, hover, scatter
from softsensor.report.page import Chart
from softsensor.report.run import Run
from softsensor.report.thinning import extremes, stretches

MOST_POINTS = 10_000
MOST_STRETCHES = 600  # of the line, and of each flag
_MAIN, _FLAG, _RESIDUALS, _BETWEEN, _MARGINS = 290, 20, 90, 14, 65  # pixels


class Timeline:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.clock = replace(run.sensor.clock, folds=())  # the file has the times as clocks show
        self.times = run.table.iloc[:, 0].astype("int64").to_numpy()
        self.gap = max(run.sensor.grid.gap, 3 * usual_gap(self.times))

    def places(self, times: np.ndarray) -> np.ndarray:
        """Positions on the axis. Plotly shows a time as written, and ignores its offset."""
        return format_times(times, self.clock).to_numpy() if self.clock.dated else times

    def chart(self) -> Chart:
        run, form = self.run, charts.digits(self.run["prediction"])
        x, measured = self.places(self.times[run.shown]), run["measured"][run.shown]
        residuals = measured - run["prediction"][run.shown]
        lines, thinned = self._prediction(form)
        present = set(run.table["status"].unique())
        flags = [flag for flag in FLAGS if flag in present]
        traces = [
            *lines,
            self._last_lab(form),
            *lab_markers(run, x, measured, "Lab result", **hover("%{x}", f"Lab %{{y:{form}}}")),
            *lab_markers(run, x, residuals, yaxis="y2", **hover("%{x}", "Residual %{y:.3~g}")),
            *(self._flag(flag, place) for place, flag in enumerate(flags)),
        ]
        strip = _FLAG * len(flags) + _BETWEEN * bool(flags)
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
            yaxis3=charts.named_rows(flags, domain=[above, above + _FLAG * len(flags) / height]),
            shapes=[charts.level(0, "y2")],
        )
        caption = (
            "Drag to zoom; double-click to go back. A residual is lab minus prediction."
            + thinning_note(run)
        )
        if thinned:
            caption += (
                f" The line keeps the highs and lows of {len(self.times):,} rows; every row is in "
                "predictions.csv."
            )
        return Chart("", caption, figure)

    def _prediction(self, form: str) -> tuple[list[Json], bool]:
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
        label = hover("%{x}", f"Prediction %{{y:{form}}}")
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

    def _flag(self, flag: str, place: int) -> Json:
        rows = np.flatnonzero(self.run.table["status"] == flag)
        firsts, lasts = stretches(rows, self.times, self.gap, MOST_STRETCHES)
        ends = np.column_stack([firsts, lasts, lasts]).ravel()
        tags = np.column_stack([charts.texts(self.run.table["blame"].iloc[firsts])] * 2)
        colour = GREY if flag in ("off", "warming_up") else AMBER
        y = np.tile([place, place, np.nan], len(firsts))
        tick = {"symbol": "line-ns", "size": 8, "line": {"color": colour, "width": 2}}
        return scatter("", self.places(self.times[ends]).tolist(), y, "lines+markers") | {
            "yaxis": "y3",
            "line": {"color": colour, "width": 11},
            "marker": tick,
            "text": np.column_stack([tags, [""] * len(tags)]).ravel().tolist(),
            **hover("%{x}", f"{flag} %{{text}}"),
        }
