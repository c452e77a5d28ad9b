"""The verdict on a run, in plain words. It claims no more than the held-out results can bear."""

import math

import numpy as np

from softsensor.report import wording
from softsensor.report.page import Finding, Tone
from softsensor.report.run import Job, Run
from softsensor.report.wording import count, number, percent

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
FEW_RESULTS = 20  # held-out results; with fewer, nothing is called settled
PROMISED, ENOUGH_COVERAGE = 0.95, 0.9
NOTABLE = 0.02  # the share by which two errors must differ to be called different
_Z = 1.96
_WIDE = 2.7  # RMSEs that an interval reaches; with normal errors, 1.96 would do
_BLOCKS, _DRAWS = 20, 2000


def ratio_range(errors: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The 95% range of RMSE(errors) / RMSE(other), from paired errors in time order.

    Neighbouring errors are alike, so the bootstrap draws whole blocks of them.
    """
    blocks = np.array_split(np.column_stack([errors, other]) ** 2, min(_BLOCKS, len(errors)))
    sums = np.array([block.sum(axis=0) for block in blocks])
    draws = np.random.default_rng(0).integers(len(sums), size=(_DRAWS, len(sums)))
    ours, theirs = sums[draws].sum(axis=1).T
    ratios = np.divide(ours, theirs, out=np.where(ours > 0, np.inf, 1.0), where=theirs > 0)
    low, high = np.sqrt(np.quantile(ratios, [0.025, 0.975], method="nearest"))
    return float(low), float(high)


def independent_results(inside: np.ndarray) -> float:
    """How many independent results these are worth, given that misses come in spells."""
    blocks = np.array_split(inside, min(_BLOCKS, len(inside)))
    scatter = sum(len(block) * (block.mean() - inside.mean()) ** 2 for block in blocks)
    by_chance = (len(blocks) - 1) * inside.var()
    return len(inside) * float(by_chance / scatter if scatter > by_chance > 0 else 1)


def chance_range(share: float, results: float) -> tuple[float, float]:
    """Wilson's 95% range for a share that was seen among so many results."""
    pull = _Z**2 / results
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def judge_accuracy(
    rmse: float, last_lab: float, constant: float, results: int, likely: tuple[float, float]
) -> tuple[str, Tone]:
    """`likely` is the range of the sensor's RMSE over that of the stronger of the two."""
    if last_lab == 0:
        return "No: the lab results never change", "bad"
    ratio = rmse / last_lab
    if ratio > 1 + NOTABLE:
        return f"No: {percent(ratio - 1)} more error", "bad"
    if ratio > 1 - NOTABLE:
        return "No: the error is about the same", "bad"
    gain = f"{percent(1 - ratio)} less error"
    if rmse > (1 - NOTABLE) * constant:
        return f"{gain}, but a constant does as well", "bad"
    if results < FEW_RESULTS:
        return f"Perhaps: {gain}, on only {count(results, 'result')}", "doubtful"
    if likely[1] >= 1 and constant < last_lab:
        return f"{gain}, but not clearly better than a constant", "doubtful"
    if likely[1] >= 1:
        return f"Perhaps: {gain}, which could be chance", "doubtful"
    if constant < last_lab:
        return f"Yes: {gain}, and {percent(1 - rmse / constant)} less than a constant", "good"
    return f"Yes: {gain}", "good"


def judge_interval(coverage: float, results: int, high: float, is_wide: bool) -> tuple[str, Tone]:
    """`high` is the most that the long-run coverage is likely to be."""
    held = percent(coverage)
    if coverage < ENOUGH_COVERAGE and high < PROMISED:
        return f"No: it is too narrow, and held only {held}", "bad"
    if results < FEW_RESULTS:
        return f"Too few results to tell: it held {held}", "doubtful"
    if coverage < ENOUGH_COVERAGE:
        return f"Perhaps: it held {held}, which could be bad luck", "doubtful"
    if high < PROMISED:
        return f"Nearly: it is a little narrow, and held {held}", "doubtful"
    if is_wide and coverage > PROMISED:
        return f"Yes, but it is needlessly wide: it held {held}", "good"
    return f"Yes: it held {held} of the lab results", "good"


def accuracy(run: Run) -> Finding:
    rows, unit, rmse = run.scored, run.target.unit, run.metrics["rmse"]
    last_lab, constant = (run.metrics["baselines"][name]["rmse"] for name in ("last_lab", "mean"))
    measured = run["measured"][rows]
    rival, its_errors = "the last result", measured - run.details.values["last_lab"][rows]
    if constant < last_lab and measured.std():
        # The run keeps the constant's RMSE and not its value, which differs from fold to fold.
        rival, its_errors = "a constant", (measured - measured.mean()) * constant / measured.std()
    low, high = ratio_range(measured - run["prediction"][rows], its_errors)
    answer, tone = judge_accuracy(rmse, last_lab, constant, len(rows), (low, high))
    evidence = (
        f"On {count(len(rows), 'held-out lab result')}, its typical error (RMSE) is "
        f"{number(rmse, unit)}, against {number(last_lab)} for the last result and "
        f"{number(constant)} for a constant."
    )
    if tone == "good":
        gains = f"{percent(1 - high)} to {percent(1 - low)}"
        evidence += f" Allowing for chance, the gain on {rival} is {gains}."
    question = "Is it better than repeating the last lab result?"
    return Finding(question, answer, evidence, _capped(tone, run))


def interval(run: Run) -> Finding:
    metrics, results = run.metrics, len(run.scored)
    width = metrics["interval_width"]
    reach = math.inf if width is None else width / 2
    coverage = metrics["coverage95"]
    low, high = chance_range(coverage, independent_results(run.inside(run.scored)))
    answer, tone = judge_interval(coverage, results, high, reach > _WIDE * metrics["rmse"])
    evidence = (
        f"It reaches ±{number(reach, run.target.unit)} on average. With "
        f"{count(results, 'result')} to go by, the share that it holds in the long run is likely "
        f"{percent(max(low, 0))} to {percent(min(high, 1))}."
    )
    if reach > _Z * metrics["baselines"]["mean"]["rmse"]:
        evidence += " It is as wide as the quality's whole variation, so it says little."
        tone = "doubtful" if tone == "good" else tone
    return Finding("Can its 95% interval be trusted?", answer, evidence, _capped(tone, run))


def flattery(job: Job) -> list[str]:
    """Why the scores look better than a plant would find them."""
    protocol = {} if job.is_batch else job.settings["protocol"]
    reasons = {
        OPTIMISTIC: job.metrics.get("optimistic"),
        PAPER: protocol.get("paper"),
        NO_FEEDBACK: not protocol.get("feedback", True),
    }
    return [reason for reason, applies in reasons.items() if applies]


def limits(job: Job, results: int) -> list[str]:
    """What to bear in mind of any model's scores on this data, with so many held-out results."""
    few = f"With only {count(results, 'held-out lab result')}, all the scores are rough."
    return [SIMULATED] * job.details.simulated + flattery(job) + [few] * (results < FEW_RESULTS)


def cautions(run: Run) -> list[str]:
    metrics, fraction = run.metrics, run.settings["label_fraction"]
    lines = limits(run, len(run.scored))
    if round(1 / fraction) > 1:
        lines.append(
            f"The sensor and the baselines got one lab result in {round(1 / fraction):,} "
            f"(label_fraction={fraction}). All held-out results were scored."
        )
    if _loses(metrics, "ridge"):
        lines.append(
            f"Plain ridge regression did better than this model: its RMSE is "
            f"{number(metrics['baselines']['ridge']['rmse'])}, against {number(metrics['rmse'])}."
        )
    if metrics.get("verdict", {}).get("barely_varies"):
        lines.append("The predictions barely vary: the sensor says little more than a constant.")
    campaigns = metrics.get("campaigns", {})
    for name, own in campaigns.items() if len(campaigns) > 1 else ():
        beaten = [wording.BASELINES[b].lower() for b in ("last_lab", "mean") if _loses(own, b)]
        if beaten:
            lines.append(f"In campaign {name}, the sensor lost to {' and to '.join(beaten)}.")
    return lines


def _loses(metrics: dict, baseline: str) -> bool:
    return metrics["rmse"] > (1 + NOTABLE) * metrics["baselines"][baseline]["rmse"]


def _capped(tone: Tone, run: Run) -> Tone:
    """Nothing is shown in green on scores that flatter the sensor."""
    return "doubtful" if tone == "good" and flattery(run) else tone
