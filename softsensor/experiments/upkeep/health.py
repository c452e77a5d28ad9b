"""A sensor's health as the numbers and sentences of a check's metrics.json."""

from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.notes import listed
from softsensor.evaluation.metrics import rmse, score
from softsensor.evaluation.verdict.chance import ratio_range
from softsensor.evaluation.wording import count, number, percent
from softsensor.experiments.upkeep.diagnosis import LEAST_RESULTS, Cause, Diagnosis, Usual
from softsensor.experiments.upkeep.replay import Replay

_PARTS = 4  # that stand in for the months of data without dates
_UNKNOWN_RESULTS = 30  # behind the training run's scores, where its predictions are not at hand
_SILENT_GAPS, _SILENT_SHARE = 10, 0.25  # a last stretch without results, beyond both, is unjudged
_OFTEN = 0.25  # of the time, for a status to be worth a warning

_RETRAIN = "run softsensor retrain, which says whether a successor is better"
_ADVICE = {
    "tag_drift": "Have the instrument of {tags} checked and recalibrated. Do not retrain on its "
    "drifting readings.",
    "tag_offset": "Ask whether {tags} was recalibrated, replaced or rescaled then. If it now reads "
    f"wrongly, have it corrected; if it reads rightly, {_RETRAIN}.",
    "tag_failure": "Have {tags} repaired. If it is gone for good, train without it, with exclude.",
    "operating_region": "If the plant is to go on running there, take extra lab samples and "
    f"{_RETRAIN}.",
    "lab_shift": "Ask the lab whether its method, standard or sample point changed then, and have "
    "a reference sample measured. If the lab is sound, the plant has changed in a way that no tag "
    f"shows. If the new level is to stay, {_RETRAIN}.",
    "plant_change": "Look for what changed then, such as the feed, the catalyst, fouling or a "
    f"repair. If it is to stay, {_RETRAIN}.",
}


def training_scores(metrics: dict[str, Any], held_out: pd.DataFrame | None) -> dict[str, Any]:
    """`held_out` has the training run's predictions, if they are at hand."""
    found = {name: metrics.get(name) for name in ("rmse", "mae", "coverage95")}
    found["last_lab_rmse"] = metrics.get("baselines", {}).get("last_lab", {}).get("rmse")
    if held_out is None:
        return found | {"results": None, "bias": None}
    errors = (held_out["prediction"] - held_out["measured"]).dropna()
    return found | {"results": len(errors), "bias": float(errors.mean())}


def usual_of(replay: Replay, training: dict[str, Any]) -> Usual:
    """A sensor that was never scored is held to the spread that it gives itself."""
    spread = float(replay.lines["std"].quantile(0.1))
    error, coverage = training["rmse"] or spread, training["coverage95"]
    mae = training["mae"] or 0.8 * error
    return Usual(error, mae, coverage or 0.95, training["results"] or _UNKNOWN_RESULTS)


def health_of(diagnosis: Diagnosis, training: dict[str, Any]) -> dict[str, Any]:
    replay, results, cause = diagnosis.replay, diagnosis.results, diagnosis.cause
    health, summary, advice = "healthy", "It works as it did in training.", "Nothing needs doing."
    if cause:
        health, summary = "degraded", _symptoms(diagnosis)
        advice = _ADVICE[cause.kind].format(tags=listed(cause.tags) or "the tags")
    elif len(results) < LEAST_RESULTS:
        health, advice = "unknown", "Check again when there are more lab results."
        summary = (
            f"It has {count(len(results), 'lab result')} to be judged by, and needs "
            f"{LEAST_RESULTS}."
        )
    elif _results_have_stopped(diagnosis):
        health, advice = "unknown", "Find out why lab results no longer arrive, and check again."
        summary = f"It has had no lab result since {replay.name(diagnosis.cases[-1])}."
    warnings = _warnings(diagnosis)
    if warnings and health == "healthy":
        advice = "Keep it running, and look into the warnings."
    overall = _scores(results)
    last_lab = overall.pop("last_lab_rmse")
    return {
        "health": health,
        "summary": summary,
        "since": cause and replay.name(cause.case),
        "cause": cause and _cause(cause, replay),
        "advice": advice,
        "warnings": warnings,
        "period": [replay.name(0), replay.name(int(replay.places["case"].iloc[-1]))],
        **overall,
        "baselines": {"last_lab": {"rmse": last_lab}},
        "training": training,
        "months": _months(replay),
        "statuses": _statuses(replay.lines["status"], replay.places["duration"]),
    }


def cause_text(cause: Cause, replay: Replay) -> str:
    core, tags = replay.core, listed(cause.tags)
    unit = core.units.get(cause.tags[0], "") if cause.tags else core.target.unit
    size, side = number(abs(cause.size or 0), unit), "higher" if (cause.size or 0) > 0 else "lower"
    if cause.factor:
        size = percent(abs(cause.factor - 1))
    return {
        "tag_drift": f"{tags} is drifting: by now it reads {size} {side} than the other tags and "
        "its own past suggest.",
        "tag_offset": f"{tags} has jumped, as after a recalibration: it reads {size} {side} than "
        "the other tags and its own past suggest.",
        "tag_failure": f"{tags or 'A tag'} is stuck or gives no good readings.",
        "operating_region": "The plant runs in a new operating region, "
        + (f"with {tags} beyond the range of training." if tags else "on a new grade."),
        "lab_shift": f"The lab's results have shifted: they are {size} {side} for the same "
        "readings, and no tag accounts for it.",
        "plant_change": "The plant has changed: the quality follows the tags differently, and "
        "neither one tag nor a shift in the lab accounts for it.",
    }[cause.kind]


def _cause(cause: Cause, replay: Replay) -> dict[str, Any]:
    size = None if cause.size is None else float(cause.size)
    summary = cause_text(cause, replay)
    return {"kind": cause.kind, "tags": list(cause.tags), "size": size, "summary": summary}


def _symptoms(diagnosis: Diagnosis) -> str:
    rises, results, said = diagnosis.rises, diagnosis.results, []
    if "error" in rises:
        since = results[rises["error"].start :]
        ratio = (since["measured"] - since["prediction"]).abs().mean() / diagnosis.usual.mae
        said.append(f"Its mean error has risen to {ratio:.1f} times that of training.")
    if "misses" in rises:
        covered = _scores(results[rises["misses"].start :])["coverage95"]
        said.append(f"Its 95% interval now holds {percent(covered)} of the results.")
    if "model_error" in rises:
        ratio = np.sqrt(np.mean(diagnosis.model_errors[rises["model_error"].start :] ** 2))
        hidden = "" if said else " Lab feedback hides this, for as long as results keep coming."
        said.append(f"Without lab feedback it errs {ratio:.1f} times as much as it did.{hidden}")
    return " ".join(said)


def _results_have_stopped(diagnosis: Diagnosis) -> bool:
    places = diagnosis.replay.places
    running = places["case"][diagnosis.replay.lines["status"] != "off"]
    silent = running[running > diagnosis.cases[-1]].nunique()
    gap = max(np.quantile(np.diff(diagnosis.cases), 0.9), 1)
    return bool(silent > max(_SILENT_GAPS * gap, _SILENT_SHARE * running.nunique()))


def _warnings(diagnosis: Diagnosis) -> list[str]:
    replay, results, said = diagnosis.replay, diagnosis.results.dropna(subset="last_lab"), []
    if len(results) >= LEAST_RESULTS:
        ours, theirs = ((results["measured"] - results[n]) ** 2 for n in ("prediction", "last_lab"))
        if ratio_range(ours.to_numpy(), theirs.to_numpy())[0] > 1:
            said.append("Repeating the last lab result would have erred less than the sensor.")
    if not diagnosis.cause:
        said += [
            f"Since {replay.name(each.case)}, {cause_text(each, replay)}"
            for each in diagnosis.doubtful_tags()
        ]
    shares = _statuses(replay.lines["status"], replay.places["duration"])
    return said + [
        f"The status was {status} for {percent(share)} of the time."
        for status, share in shares.items()
        if share > _OFTEN and status not in ("ok", "off", "few_labels")
    ]


def _scores(results: pd.DataFrame) -> dict[str, Any]:
    """The bias is the mean of prediction minus result."""
    found: dict[str, Any] = dict.fromkeys(("rmse", "mae", "r2", "coverage95", "interval_width"))
    found |= {"results": len(results), "bias": None, "last_lab_rmse": None}
    if len(results):
        names = ("measured", "prediction", "std", "lower", "upper", "std")
        scores = score(*(results[name].to_numpy() for name in names))
        found |= {name: scores[name] for name in found if name in scores}
        found["bias"] = float((results["prediction"] - results["measured"]).mean())
    if len(known := results.dropna(subset="last_lab")):
        found["last_lab_rmse"] = rmse(known["measured"].to_numpy(), known["last_lab"].to_numpy())
    return found


def _months(replay: Replay) -> list[dict[str, Any]]:
    places, results, found = replay.places, replay.results, []
    cases, dated = places["case"], places["time"].notna().all()
    if dated:
        months = places["time"].to_numpy().astype("datetime64[M]").astype(np.int64)
    else:
        months = (cases * _PARTS // (cases.iloc[-1] + 1)).to_numpy()
    for month, own in places.groupby(months):
        name = str(np.datetime64(int(month), "M"))
        if not dated:
            name = f"{replay.name(own['case'].iloc[0])} to {replay.name(own['case'].iloc[-1])}"
        scores = _scores(results[months[results.index] == month])
        statuses = _statuses(replay.lines["status"].iloc[own.index], own["duration"])
        found.append({"month": name, **scores, "statuses": statuses})
    return found


def _statuses(status: pd.Series, duration: pd.Series) -> dict[str, float]:
    shares = duration.groupby(status).sum() / duration.sum()
    return shares.sort_values(ascending=False).to_dict()
