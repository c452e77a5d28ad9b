"""Formats 1 and 2 of the lab feedback."""

from typing import Any

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node


def _feedback(fields: dict[str, Any]) -> Node:
    fitted = {name: fields.pop(name) for name in ("residual", "guarded", "gap")}
    fields["times"] = fields["times"][:, [0, 1, 1]]  # when a result came was not kept
    return Node("feedback", fields | {"model": Node("feedback_model", fitted)})


UPGRADES: dict[str, Upgrade] = {
    "sensor.calibration.Calibration": renamed("calibration"),
    "sensor.desk.Desk": renamed("lab_corrector", suspects="typos"),
    "sensor.kalman.Belief": renamed("kalman_state"),
    "sensor.feedback.State": renamed(
        "feedback_state", belief="kalman", suspect="typo", surprise="innovation"
    ),
    "sensor.feedback.Feedback": _feedback,
    "models.residual.Residual": renamed("residual"),
}
