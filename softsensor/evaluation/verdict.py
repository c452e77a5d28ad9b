"""The batch paper's acceptance test, put beside what a constant would achieve."""

from typing import Any

import numpy as np

MOST_MAPE = 15
LEAST_CP = 0.8
LEAST_VARIATION = 0.2  # of the spread of the lab results


def verdict(
    scores: dict[str, Any], constant: dict[str, Any], measured: np.ndarray, predicted: np.ndarray
) -> dict[str, Any]:
    """`accepted` is None where a result of zero leaves MAPE undefined."""
    accepted = None
    if scores["mape"] is not None and scores["cp"] is not None:
        accepted = scores["mape"] <= MOST_MAPE and scores["cp"] >= LEAST_CP
    return {
        "accepted": accepted,
        "constant_mape": constant["mape"],
        "barely_varies": bool(predicted.std() < LEAST_VARIATION * measured.std()),
    }


def verdict_notes(metrics: dict[str, Any], campaign: str = "") -> list[str]:
    found, constant = metrics["verdict"], metrics["baselines"]["mean"]["rmse"]
    where = f" in campaign {campaign}" if campaign else ""
    errors = f"RMSE {metrics['rmse']:.3g}, against {constant:.3g} for a constant"
    if found["accepted"] is None:
        notes = [f"No verdict{where}: a lab result of zero leaves MAPE undefined. {errors}."]
    else:
        word = "Accepted" if found["accepted"] else "Rejected"
        also = ", which passes too" if found["constant_mape"] <= MOST_MAPE else ""
        notes = [
            f"{word}{where} by the rule MAPE ≤ {MOST_MAPE}% and CP ≥ {LEAST_CP}: MAPE "
            f"{metrics['mape']:.3g}%, CP {metrics['cp']:.2f}. A constant has a MAPE of "
            f"{found['constant_mape']:.3g}%{also}. {errors}."
        ]
    if found["barely_varies"]:
        notes.append(
            f"The predictions barely vary{where}: their spread is under {LEAST_VARIATION:.0%} of "
            "the lab results'. The sensor says little more than a constant would."
        )
    return notes
