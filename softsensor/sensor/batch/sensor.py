"""A fitted batch sensor: raw batches in, finished or running; predictions with intervals out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from softsensor.data.batches import BatchSet
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.record import Target
from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.trace import Trace, read_traces
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.ending import Ending, has_ended
from softsensor.sensor.batch.inputs import unfolded
from softsensor.sensor.batch.run_to_run.feedback import BatchFeedback, Corrections
from softsensor.sensor.batch.run_to_run.tracking import degraded
from softsensor.sensor.batch.snapshot import BatchSnapshot
from softsensor.sensor.batch.stage import Estimate, Stage
from softsensor.sensor.explanation.batch import BatchExplanation
from softsensor.sensor.quantiles import check_level, interval_factor, student_t
from softsensor.storage import Stored

COLUMNS = ["measured", "prediction", "std", "lower", "upper", "status", "progress", "suspects"]
STEADY_TAIL = 5  # errors beyond a quantile; with fewer, it may be far too low by chance
SAME_BATCH = 0.1  # spreads, in the mean of each input

Finished = bool | Sequence[bool | None] | None  # for all batches, or for each; None: work it out


@dataclass(frozen=True, eq=False)
class BatchSensor(Stored, id="batch_sensor"):
    tags: tuple[str, ...]
    conditions: tuple[str, ...]
    scale: TargetScale
    alignment: Alignment
    final: Stage
    early: tuple[Stage, ...] = ()  # in order of progress
    endings: tuple[Ending, ...] = ()  # of each group; with none, every batch counts as finished
    least_skill: float = 0.0
    in_sample: dict[str, list[float]] = field(default_factory=dict)  # each input's mean, by batch
    typos: tuple[str, ...] = ()  # the batches whose lab results were left out
    shares: dict[str, float] = field(default_factory=dict)  # the shares of a blend's members
    sampling: float = 1.0  # the usual time between readings
    units: dict[str, str] = field(default_factory=dict)
    file_options: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # sentences on readings that training did not use
    grades: tuple[str, ...] = ("",)
    feedback: BatchFeedback | None = None
    silence: float = np.inf  # seconds without readings, after which a batch has ended
    knowledge: Knowledge = field(default_factory=Knowledge)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The tags that the model sees, which are calculated from `tags`."""
        return self.knowledge.inputs(self.tags)

    @property
    def target(self) -> Target:
        return self.scale.target

    @property
    def column_names(self) -> list[str]:
        return ["batch", *["grade"] * any(self.grades), *COLUMNS]

    @property
    def extras(self) -> list[str]:
        return [*self.conditions, *(f"duration of {part}" for part in self.alignment.part_names)]

    @property
    def active(self) -> tuple[Stage, ...]:
        """The early stages from which on the cross-validated skill stays high enough."""
        weak = [index for index, stage in enumerate(self.early) if stage.skill < self.least_skill]
        return self.early[max(weak, default=-1) + 1 :]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about the fit."""
        lines = list(self.left_out)
        if self.typos:
            lines.append(
                "Left out of training as probably mistyped, since the readings cannot explain it: "
                f"the lab result of batch {', '.join(self.typos)}. Scores still count it."
            )
        if recipes := len(self._group_grades) - len(self.grades):
            lines.append(
                f"The readings show {recipes + len(self.grades)} distinct recipes. Each has its "
                "own level, noise and lab correction."
            )
        if self.feedback and self.feedback.drifts:
            lines.append("The results drift from batch to batch, so lab results correct the next.")
        shares = sorted(self.shares.items(), key=lambda item: -item[1])
        if relied := [f"{name} {share:.0%}" for name, share in shares if share >= 0.005]:
            lines.append(f"The sensor relies on: {', '.join(relied)}.")
        if self.active:
            start = self.active[0].steps / self.final.steps
            lines.append(f"A running batch can be predicted from {start:.0%} of its course.")
        elif self.early:
            lines.append("A running batch gets no prediction: no early stage has enough skill.")
        return tuple(lines)

    def predict(
        self,
        batches: BatchSet,
        level: float = 0.95,
        finished: Finished = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """One line a batch. Unless told, it works out which batches have `finished`.

        Each batch's lab result corrects those that end once it is known.
        """
        sensor = replace(self, feedback=self.feedback and self.feedback.with_delay_of(batches))
        columns = sensor.columns(self._traces(batches), level, finished, explain=explain)
        table = {name: columns[name] for name in self.column_names}
        return pd.DataFrame(table | columns.get("explanation", {}))

    def snapshot(self) -> BatchSnapshot:
        return BatchSnapshot.of(self.final, self.scale, self.feedback)

    def export_inputs(self) -> dict[str, np.ndarray]:
        """Examples of the snapshot's inputs, by name: a few of the training batches."""
        inputs, grades = self.final.inputs, self._group_grades
        groups = torch.arange(len(inputs.donors)) % len(grades)
        return self._named(inputs.unscaled(inputs.donors, groups), torch.from_numpy(grades)[groups])

    def export_metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the snapshot, and to make an interval."""
        units = [self.units.get(tag, "") for tag in self.inputs]
        inputs = {"tags": self.inputs, "units": units, "measured_tags": self.tags}
        return {
            **(inputs if self.knowledge else {}),
            **self.knowledge.export_metadata,
            "steps": self.final.steps,
            "extras": self.extras,
            **({"grades": self.grades} if any(self.grades) else {}),
            "parts": self.alignment.part_names,
            "part_steps": self.alignment.steps.tolist(),
            "factor95": float(self.interval_factor(0.95)[0]),
        }

    @property
    def export_scope(self) -> str:
        return (
            "It takes finished batches, and holds the lab correction as it stands now. Alignment, "
            "the filling of gaps, early predictions, later lab feedback, the status and "
            " the interval's bounds stay outside it."
        )

    def aligned(self, batches: BatchSet) -> dict[str, np.ndarray]:
        """Finished batches as the snapshot's inputs, with gaps and failed readings filled."""
        traces = self._traces(batches)
        rows, grades = unfolded(self.alignment, traces)[0], self._grade_numbers(traces)
        return self._named(self.final.repaired(rows, grades), grades)

    def _named(self, rows: Tensor, grades: Tensor) -> dict[str, np.ndarray]:
        """Cases x steps x tags, cases x extras, and for a sensor with grades their numbers."""
        readings, extras = self.final.inputs.scaling.layout.split(rows.double())
        named = {"readings": readings.numpy(), "extras": extras.numpy()}
        return named | {"grade": grades.numpy()} if any(self.grades) else named

    def scaled(self, traces: Sequence[Trace]) -> Tensor:
        """Finished batches as the model sees them."""
        inputs = self.final.inputs
        rows, _ = inputs.centred(unfolded(self.alignment, traces)[0], self._grade_numbers(traces))
        return inputs.scaling(inputs.scaling.fill(rows))

    def columns(
        self,
        traces: Sequence[Trace],
        level: float = 0.95,
        finished: Finished = True,
        fed: np.ndarray | None = None,
        explain: bool = False,
    ) -> dict[str, Any]:
        """Those of `predict`, the model's own `raw_std`, and the standardised mean and std.

        Scoring gives `fed`: each batch's result to feed back, or NaN. Then no training result
        corrects a batch that ended before it was known, either.
        """
        check_level(level)
        latest = np.max([trace.batch.end for trace in traces])
        ended = np.broadcast_to(np.array(finished, object), len(traces))
        steps = np.array(
            [self._steps_behind(t, e, latest) for t, e in zip(traces, ended, strict=True)]
        )
        whole = np.isinf(steps)
        stages = np.searchsorted([stage.steps for stage in self.active], steps, "right") - 1
        stages[whole] = len(self.active)

        (mean, std, raw), groups = np.zeros((3, len(traces))), np.zeros(len(traces), int)
        status, suspects = np.full((2, len(traces)), "", dtype=object)
        names = np.array([*self.inputs, *self.extras], dtype=object)
        explanation = self._explanation(len(traces)) if explain else None
        for stage in np.unique(stages):
            cases = np.flatnonzero(stages == stage).tolist()
            found = self._estimate([traces[case] for case in cases], stage)
            mean[cases], std[cases], raw[cases] = found.mean, found.std, found.raw_std
            status[cases], groups[cases] = found.status, found.groups
            suspects[cases] = ["; ".join(names[np.flatnonzero(row)][:5]) for row in found.blamed]
            if explanation and stage >= 0:
                explanation.add((*self.active, self.final)[stage], np.array(cases), found)

        uncorrected, measured = mean, np.array([trace.quality for trace in traces])
        if self.feedback:
            results = measured if fed is None else fed
            errors = self.scale.forward(results) - mean
            errors[np.isnan(results) | ~whole | (status == "in_sample")] = np.nan
            fixed = self._correct(self.feedback, traces, groups, errors, std, fed is None)
            mean, std = mean + fixed.offset, np.sqrt(fixed.variance)
            levels = self.feedback.levels[groups]
            lost = degraded(
                np.array([trace.end for trace in traces], float),
                self.feedback.delay,
                groups,
                np.where(fixed.unknown, np.nan, uncorrected + errors - levels),
                mean - levels,
                std,
                self.interval_factor(0.95)[0],
            )
            status[lost & (status == "ok")] = "degraded"
            status[fixed.disputed & (status == "ok")] = "lab_disagrees"
            status[fixed.unknown & (status != "in_sample")] = "unknown_grade"
            suspects[status == "unknown_grade"] = ""
        factor, few = self.interval_factor(level)
        status[(status == "ok") & few] = "few_labels"
        added = {}
        if explanation:
            added["explanation"] = explanation.columns(self.scale, groups, uncorrected, mean)
        return added | {
            "batch": [trace.batch.name for trace in traces],
            "grade": [trace.batch.grade for trace in traces],
            "measured": measured,
            "prediction": self.scale.back(mean),
            "std": self.scale.back_std(mean, std),
            "lower": self.scale.back(mean - factor * std),
            "upper": self.scale.back(mean + factor * std),
            "status": status,
            "progress": np.where(whole, 1, np.minimum(steps / self.final.steps, 0.99)),
            "suspects": suspects,
            "raw_std": self.scale.back_std(mean, raw),
            "scaled_mean": mean,
            "scaled_std": std,
        }

    def _explanation(self, count: int) -> BatchExplanation:
        levels = self.feedback.levels if self.feedback else np.zeros(len(self._group_grades))
        group = (self.file_options.get("grade") or "grade") if any(self.grades) else "recipe"
        return BatchExplanation(count, [*self.inputs, *self.extras], levels, group)

    def _correct(
        self,
        feedback: BatchFeedback,
        traces: Sequence[Trace],
        groups: np.ndarray,
        errors: np.ndarray,
        std: np.ndarray,
        hindsight: bool,
    ) -> Corrections:
        new = (self._grade_numbers(traces) < 0).numpy()
        unseen = np.full(len(traces), -1)
        unseen[new] = np.unique(
            np.array([t.batch.grade for t in traces])[new], return_inverse=True
        )[1]
        noises = np.where(new, feedback.unseen_noise, feedback.noises[groups])
        variances = self.final.with_noise(torch.from_numpy(std**2), torch.from_numpy(noises))
        ends = np.array([trace.end for trace in traces], float)
        return feedback.correct(ends, groups, unseen, errors, variances.numpy(), hindsight)

    def interval_factor(self, level: float) -> tuple[float, bool]:
        """The half-width of the interval in standard deviations, and whether labels are few."""
        scores = self.final.scores
        factor, few = interval_factor(scores, level)
        if len(scores) * (1 - level) < STEADY_TAIL:
            factor = max(factor, student_t(level, len(scores) - 1))
        return factor, few

    def _traces(self, batches: BatchSet) -> list[Trace]:
        """With the inputs matched by name."""
        matched = replace(batches.with_inputs(self.tags, self.conditions), knowledge=self.knowledge)
        traces, feedback = read_traces(matched), self.feedback
        if feedback and not (feedback.dated and batches.dated):  # they follow the training batches
            for place, trace in enumerate(traces):
                trace.end = feedback.latest + (1 + place) * feedback.spacing
        return traces

    def _grade_numbers(self, traces: Sequence[Trace]) -> Tensor:
        """-1 for a grade that training did not see."""
        numbers = {grade: number for number, grade in enumerate(self.grades)}
        unseen = -1 if any(self.grades) else 0
        return torch.tensor([numbers.get(trace.batch.grade, unseen) for trace in traces])

    @property
    def _group_grades(self) -> np.ndarray:
        groups = self.final.inputs.groups
        return groups.grades.numpy() if groups else np.zeros(1, np.int64)

    def _possible_groups(self, trace: Trace) -> np.ndarray:
        grade = int(self._grade_numbers([trace]))
        return np.flatnonzero((self._group_grades == grade) | (grade < 0))

    def _steps_behind(self, trace: Trace, finished: bool | None, latest: float) -> float:
        """Infinite for a finished batch. `latest` is when the last reading of any was taken."""
        if finished is None:
            finished = not self.endings or latest - trace.batch.end > self.silence
            finished = finished or has_ended(
                [self.endings[group] for group in self._possible_groups(trace)],
                self.alignment,
                trace,
            )
        return np.inf if finished else self.alignment.progress(trace)

    def _estimate(self, traces: Sequence[Trace], place: int) -> Estimate:
        """`place` is that of an active stage; one past them for finished batches; or -1."""
        grades = self._grade_numbers(traces)
        if place == len(self.active):
            found = self.final.estimate(unfolded(self.alignment, traces)[0], grades)
            seen = [self._was_trained_on(trace) for trace in traces]
            return replace(found, status=np.where(seen, "in_sample", found.status))

        # The interval of a running batch is no narrower than that of any later stage.
        later = max(stage.spread for stage in (*self.active[max(place, 0) :], self.final))
        if place < 0:
            return self._too_early(traces, max(later, self._constant_spread))
        stage = self.active[place]
        found = stage.estimate(unfolded(self.alignment, traces, stage.steps)[0], grades)
        std = np.sqrt(found.std**2 + later**2 - stage.spread**2)
        withheld = found.status == "outside_training"
        std = np.where(withheld, np.hypot(std, self._constant_spread), std)
        return replace(found, mean=np.where(withheld, 0, found.mean), std=std)

    def _too_early(self, traces: Sequence[Trace], spread: float) -> Estimate:
        """Each gets the middle of the levels that its grade's recipes have."""
        levels = self.feedback.levels if self.feedback else np.zeros(1)
        possible = [self._possible_groups(trace) for trace in traces]
        groups = np.array([own[0] for own in possible])
        low, high = np.array([(levels[own].min(), levels[own].max()) for own in possible]).T
        mean, std = (low + high) / 2 - levels[groups], spread + (high - low) / 3
        status, blamed = np.full(len(traces), "too_early"), np.empty((len(traces), 0))
        return Estimate(mean, std, std, status, blamed, groups)

    @property
    def _constant_spread(self) -> float:
        """The held-out error of the mean of standardised results."""
        return len(self.final.scores) / (len(self.final.scores) - 1)

    def _was_trained_on(self, trace: Trace) -> bool:
        """A new batch may carry an old name, so the readings must agree too."""
        means = self.in_sample.get(trace.batch.name)
        return means is not None and np.allclose(
            input_means(self.final, self.scaled([trace])), means, 0, SAME_BATCH
        )


def input_means(stage: Stage, scaled: Tensor) -> np.ndarray:
    readings, extras = stage.inputs.scaling.layout.split(scaled)
    return torch.cat([readings.mean(dim=1), extras], dim=1).numpy()
