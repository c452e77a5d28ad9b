"""The warnings that stand beside a verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softsensor.data.cleaning.leaks import EVERY_ROW
from softsensor.evaluation.verdict.held_out import HeldOut
from softsensor.evaluation.wording import BASELINES, count, number, percent

FEW_RESULTS = 20  # held-out results; with fewer, nothing is called settled
NOTABLE = 0.02  # the share by which two errors must differ to be called different
LEAST_VARIATION = 0.2  # of the predictions, as a share of the spread of the lab results
MOST_DEGRADED = 0.1  # of the results; a sound sensor has that status on under 1% of its rows
_LEAST_BATCHES, _FEW_BATCHES = 3, 10  # held out, for a "Yes"; and for one with no warning

SIMULATED = "The data is simulated. These figures say nothing about any real plant."
OPTIMISTIC = (
    "The scores are optimistic: the alignment, screening and encoder saw the held-out batches. "
    "Train with batch.share_encoder=false for figures to rely on."
)
PAPER = (
    "protocol=paper is for comparison with the published tables. It has their fixed inputs, no lab "
    "feedback and no calibration, so it does not show how the sensor would do in a plant."
)
NO_FEEDBACK = (
    "No held-out lab result reached the sensor, nor the baseline: “the last lab result” is one old "
    "value throughout, which is easy to beat. Use protocol=live for a fair contest."
)
BARELY_VARIES = "The predictions barely vary: the sensor says little more than a constant."
_WARNING_NOTE = re.compile("^Warning: |looks like a copy")


class Caution(NamedTuple):
    text: str
    undoes: bool = False  # whether it rules out a "Yes"


@dataclass(frozen=True)
class Trial:
    """How a sensor was scored, as far as that bears on the verdict."""

    unit: str = ""
    batches: bool = False
    simulated: bool = False
    notes: Sequence[str] = ()  # on the data
    label_fraction: float = 1.0
    paper: bool = False
    feedback: bool = True
    optimistic: bool = False

    @property
    def flattery(self) -> list[str]:
        """Why the scores look better than a plant would find them."""
        reasons = {OPTIMISTIC: self.optimistic, PAPER: self.paper, NO_FEEDBACK: not self.feedback}
        warned = [note for note in self.notes if _WARNING_NOTE.search(note)]
        return [
            *(note.removeprefix("Warning: ") for note in warned),
            *(reason for reason, applies in reasons.items() if applies),
        ]

    def limits(self, results: int) -> list[Caution]:
        """What to bear in mind of any model's scores, with so many held-out results."""
        few = f"With only {count(results, 'held-out lab result')}, all the scores are rough."
        return [
            *(Caution(reason, undoes=True) for reason in self.flattery),
            *(Caution(note) for note in self.notes if EVERY_ROW in note),
            *[Caution(SIMULATED)] * self.simulated,
            *[Caution(few)] * (results < FEW_RESULTS),
        ]


def cautions(metrics: dict[str, Any], held: HeldOut, trial: Trial) -> list[Caution]:
    """Those that undo a "Yes" come first."""
    found = [*trial.limits(len(held)), *_dominant_result(held), *_lost_campaigns(metrics)]
    if (spacing := round(1 / trial.label_fraction)) > 1:
        text = (
            f"The sensor and the baselines got one lab result in {spacing:,} "
            f"(label_fraction={trial.label_fraction}). All held-out results were scored."
        )
        found.append(Caution(text))
    found += _during_batches(metrics)
    if _loses(metrics, "ridge"):
        text = (
            f"Plain ridge regression did better than this model: its RMSE is "
            f"{number(metrics['baselines']['ridge']['rmse'])}, against {number(metrics['rmse'])}."
        )
        found.append(Caution(text))
    if barely_varies(held):
        found.append(Caution(BARELY_VARIES, undoes=True))
    if (degraded := np.mean(held.status == "degraded")) > MOST_DEGRADED:
        text = f"At {percent(degraded)} of the held-out results, the sensor's status was degraded."
        found.append(Caution(text, undoes=True))
    return sorted(found, key=lambda caution: not caution.undoes)


def barely_varies(held: HeldOut) -> bool:
    """Beside the results' spread, without the wildest of them."""
    order = np.argsort(np.abs(held.measured - np.median(held.measured)))
    usual = held.measured[order[: max(len(held) - 1, 2)]]
    return bool(held.prediction.std() < LEAST_VARIATION * usual.std())


def _dominant_result(held: HeldOut) -> list[Caution]:
    if len(held) < FEW_RESULTS or (worst := held.dominant) is None:
        return []
    squares, rest = held.squares["prediction"], held.errors_without(worst)["prediction"]
    total = squares.sum()
    text = (
        f"One lab result, {held.measured[worst]:.6g}, makes {percent(squares[worst] / total)} of "
        f"the sensor's squared error. Without it, the RMSE is {number(rest)}. Check it against "
        "the lab's records."
    )
    return [Caution(text)]


def _lost_campaigns(metrics: dict[str, Any]) -> list[Caution]:
    campaigns, found = metrics.get("campaigns", {}), []
    for name, own in campaigns.items() if len(campaigns) > 1 else ():
        if beaten := [BASELINES[key].lower() for key in ("last_lab", "mean") if _loses(own, key)]:
            text = f"In campaign {name}, the sensor lost to {' and to '.join(beaten)}."
            found.append(Caution(text, undoes=True))
    return found


def _during_batches(metrics: dict[str, Any]) -> list[Caution]:
    """A quality that rises all through a batch makes the last result an easy rival."""
    if "usual_course" not in metrics["baselines"]:
        return []
    usual, batches = metrics["baselines"]["usual_course"]["rmse"], len(metrics["batches"])
    lost = (
        f"The training batches' usual result at the same age did better than this sensor: its "
        f"RMSE is {number(usual)}, against {number(metrics['rmse'])}."
    )
    few = (
        f"The scores rest on {count(batches, 'batch')}. Errors within a batch are alike, so "
        "another batch may go quite differently."
    )
    return [
        *[Caution(lost, undoes=True)] * _loses(metrics, "usual_course"),
        *[Caution(few, undoes=batches < _LEAST_BATCHES)] * (batches < _FEW_BATCHES),
    ]


def _loses(metrics: dict[str, Any], baseline: str) -> bool:
    return metrics["rmse"] > (1 + NOTABLE) * metrics["baselines"][baseline]["rmse"]
