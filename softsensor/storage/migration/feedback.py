"""Formats 1 and 2 of the lab feedback."""

from softsensor.storage.migration.rules import Upgrade, renamed

UPGRADES: dict[str, Upgrade] = {
    "sensor.calibration.Calibration": renamed("calibration"),
    "sensor.desk.Desk": renamed("lab_corrector"),
    "sensor.kalman.Belief": renamed("kalman_state"),
    "sensor.feedback.State": renamed("feedback_state"),
    "sensor.feedback.Feedback": renamed("feedback"),
    "models.residual.Residual": renamed("residual"),
}
