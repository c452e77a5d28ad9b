"""The one verdict on a sensor, which the terminal, the page and metrics.json all show.

It claims no more than the held-out results can bear.
"""

import math
from typing import Any

import numpy as np

from softsensor.errors import printable
from softsensor.evaluation.verdict.cautions import (
    FEW_RESULTS,
    NOTABLE,
    Trial,
    barely_varies,
    cautions,
)
from softsensor.evaluation.verdict.chance import Z95, chance_range, independent_results, ratio_range
from softsensor.evaluation.verdict.held_out import HeldOut
from softsensor.evaluation.wording import count, number, percent

ACCURACY = "Is it better than repeating the last lab result?"
INTERVAL = "Can its 95% interval be trusted?"
PROMISED, ENOUGH_COVERAGE = 0.95, 0.9
WIDE = 2.7  # RMSEs that an interval reaches; with normal errors, 1.96 would do
_CLEAR = 0.9  # of each baseline's error, once a wild result is left out
MOST_MAPE, LEAST_CP = 15, 0.8  # the rule of Kay et al. for a batch sensor

_RIVALS = {"last_lab": "the last result", "mean": "a constant", "median": "a constant"}
_ACCEPTED = {"yes": True, "perhaps": None, "no": False}


def verdict(metrics: dict[str, Any], held: HeldOut, trial: Trial) -> dict[str, Any]:
    """The `verdict` of metrics.json, from the rest of it."""
    warnings = cautions(metrics, held, trial)
    found: dict[str, Any] = _accuracy(metrics, held, trial, any(w.undoes for w in warnings))
    found["accepted"] = _ACCEPTED[found["answer"]]
    found["warnings"] = [warning.text for warning in warnings]
    found["interval"] = _interval(metrics, held, trial)
    found["barely_varies"] = barely_varies(held)
    return found | _paper_rule(metrics, held) if trial.batches else found


def verdict_lines(metrics: dict[str, Any]) -> list[str]:
    """The verdict as plain text. A sensor that was not scored, or is from 0.2.0, has none."""
    if "answer" not in (found := metrics.get("verdict", {})):
        return []
    rule = [f"  {found['paper_rule']['summary']}"] if "paper_rule" in found else []
    return [
        f"{ACCURACY} {found['summary']}.",
        *rule,
        f"  {found['evidence']}",
        *(f"  Warning: {printable(warning)}" for warning in found["warnings"]),
        f"{INTERVAL} {found['interval']['summary']}.",
    ]


def judge_accuracy(
    rmse: float, last_lab: float, constant: float, results: int, doubt: str = ""
) -> str:
    """The answer in a few words. `doubt` says what else speaks against a "Yes"."""
    if last_lab == 0:
        return "No: the lab results never change"
    ratio = rmse / last_lab
    if ratio > 1 + NOTABLE:
        return f"No: {percent(ratio - 1)} more error"
    if ratio > 1 - NOTABLE:
        return "No: the error is about the same"
    gain = f"{percent(1 - ratio)} less error"
    if rmse > (1 - NOTABLE) * constant:
        return f"No: {gain}, but a constant does as well"
    if results < FEW_RESULTS:
        return f"Perhaps: {gain}, on only {count(results, 'result')}"
    if doubt:
        return f"Perhaps: {gain}, {doubt}"
    if constant < last_lab:
        return f"Yes: {gain}, and {percent(1 - rmse / constant)} less than a constant"
    return f"Yes: {gain}"


def judge_interval(
    coverage: float, results: int, high: float, is_wide: bool, doubt: str = ""
) -> str:
    """`high` is the most that the long-run coverage is likely to be."""
    held = percent(coverage)
    if coverage < ENOUGH_COVERAGE and high < PROMISED:
        return f"No: it is too narrow, and held only {held}"
    if results < FEW_RESULTS:
        return f"Too few results to tell: it held {held}"
    if coverage < ENOUGH_COVERAGE:
        return f"Perhaps: it held {held}, which could be bad luck"
    if high < PROMISED:
        return f"Nearly: it is a little narrow, and held {held}"
    if doubt:
        return f"Perhaps: it held {held}, {doubt}"
    if is_wide and coverage > PROMISED:
        return f"Yes, but it is needlessly wide: it held {held}"
    return f"Yes: it held {held} of the lab results"


def _finding(summary: str, evidence: str) -> dict[str, str]:
    answer = "yes" if summary.startswith("Yes") else "no" if summary[:3] == "No:" else "perhaps"
    return {"answer": answer, "summary": summary, "evidence": evidence}


def _accuracy(metrics: dict[str, Any], held: HeldOut, trial: Trial, undone: bool) -> dict[str, str]:
    rmse, ours = metrics["rmse"], held.squares["prediction"]
    last_lab, constant = (metrics["baselines"][name]["rmse"] for name in ("last_lab", "mean"))
    doubt = "but see the warning" if undone else _doubt(held)
    summary = judge_accuracy(rmse, last_lab, constant, len(held), doubt)
    if summary.startswith("No:") and (gain := _gain_without_typo(held)):
        summary = f"Perhaps: {percent(gain)} less error without one wild lab result"
    evidence = (
        f"On {count(len(held), 'held-out lab result')}, its typical error (RMSE) is "
        f"{number(rmse, trial.unit)}, against {number(last_lab)} for the last result and "
        f"{number(constant)} for a constant."
    )
    median = math.sqrt(held.squares["median"].mean())
    if summary.startswith("Yes"):
        rival = "mean" if constant < last_lab else "last_lab"
        low, high = ratio_range(ours, held.squares[rival])
        gains = f"{percent(1 - high)} to {percent(1 - low)}"
        evidence += f" Allowing for chance, the gain on {_RIVALS[rival]} is {gains}."
    elif median < (1 - NOTABLE) * min(constant, last_lab):
        evidence += f" That is the training mean; the median has {number(median)}."
    return _finding(summary, evidence)


def _gain_without_typo(held: HeldOut) -> float:
    """The gain on the last result, if one result that every baseline misses too hides it; else 0.

    One wild prediction is the sensor's own fault, and is not excused.
    """
    if len(held) < FEW_RESULTS or (worst := held.dominant) is None:
        return 0
    if any(held.squares[rival][worst] < held.squares["prediction"][worst] / 2 for rival in _RIVALS):
        return 0
    errors = held.errors_without(worst)
    wins = all(errors["prediction"] < _CLEAR * errors[rival] for rival in _RIVALS)
    return 1 - errors["prediction"] / errors["last_lab"] if wins else 0


def _doubt(held: HeldOut) -> str:
    """Why the gain on some baseline is not settled, or "".

    The median is a rival too, since one wild result in training can spoil the mean.
    """
    for rival in _RIVALS:
        if ratio_range(held.squares["prediction"], held.squares[rival])[1] >= 1:
            unclear = "but not clearly better than a constant"
            return "which could be chance" if rival == "last_lab" else unclear
    if any(ratio_range(*held.without_luckiest(rival))[1] >= 1 for rival in _RIVALS):
        return "but that hangs on one lab result"
    return ""


def _interval(metrics: dict[str, Any], held: HeldOut, trial: Trial) -> dict[str, str]:
    width, coverage = metrics["interval_width"], metrics["coverage95"]
    reach = math.inf if width is None else width / 2
    low, high = chance_range(coverage, independent_results(held.inside))
    evidence = (
        f"It reaches ±{number(reach, trial.unit)} on average. With {count(len(held), 'result')} "
        f"to go by, the share that it holds in the long run is likely {percent(max(low, 0))} to "
        f"{percent(min(high, 1))}."
    )
    doubt = "but see the warning" if trial.flattery else ""
    if reach > Z95 * held.variation:
        doubt = "but it is as wide as the quality's whole variation"
    summary = judge_interval(coverage, len(held), high, reach > WIDE * metrics["rmse"], doubt)
    return _finding(summary, evidence)


def _paper_rule(metrics: dict[str, Any], held: HeldOut) -> dict[str, Any]:
    """Whether MAPE ≤ 15% and CP ≥ 0.8. It decides nothing, since a constant often meets it."""
    mape, cp = metrics["mape"], metrics["cp"]
    rule = f"The rule of Kay et al. (MAPE ≤ {MOST_MAPE}%, CP ≥ {LEAST_CP})"
    if mape is None or cp is None:
        why = "a lab result of zero leaves MAPE" if mape is None else "the model leaves CP"
        summary = f"{rule} does not apply: {why} undefined."
        return {"constant_mape": None, "paper_rule": {"met": None, "summary": summary}}
    constant = float(100 * np.mean(np.sqrt(held.squares["mean"]) / np.abs(held.measured)))
    met = mape <= MOST_MAPE and cp >= LEAST_CP
    also = ", which meets it too" if met and constant <= MOST_MAPE else ""
    summary = (
        f"{rule} is {'met' if met else 'not met'}: MAPE {mape:.3g}%, CP {cp:.2f}. A constant has "
        f"a MAPE of {constant:.3g}%{also}."
    )
    return {"constant_mape": constant, "paper_rule": {"met": met, "summary": summary}}
