"""Formats 1 and 2 of the continuous sensor and its data types."""

from typing import Any

import numpy as np

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node


def _sensor(fields: dict[str, Any]) -> Node:
    grid = fields["intake"].fields["resampler"].fields["grid"].fields
    if columns := fields["history"].fields["columns"]:
        columns["times"] = grid["origin"] + columns["steps"] * grid["step"]
        columns["provisional"] = np.zeros(len(columns["steps"]), bool)
    names = {"desk": "corrector", "intake": "stream", "landmarks": "fingerprints"}
    return renamed("continuous_sensor", **names)(fields)


def _run_details(fields: dict[str, Any]) -> Node:
    values = renamed("", reliance="shares")(fields["values"]).fields
    return Node("run_details", fields | {"values": values})


UPGRADES: dict[str, Upgrade] = {
    "sensor.model.Model": renamed("continuous_model"),
    "sensor.history.History": renamed("history"),
    "sensor.intake.Intake": renamed("stream_preprocessor", gridder="resampler"),
    "sensor.continuous.ContinuousSensor": _sensor,
    "sensor.health.Health": renamed("health"),
    "sensor.landmarks.Landmarks": renamed("row_fingerprints"),
    "evaluation.run_folder.Details": _run_details,
    "deploy.live.state.Inbox": renamed("lab_inbox"),
    "deploy.live.state.LiveState": renamed("live_state"),
    "features.grid.Grid": renamed("grid"),
    "features.grid.Gridder": renamed("resampler"),
    "data.record.Clock": renamed("clock"),
    "data.record.Lab": renamed("lab"),
    "data.record.Running": renamed("running"),
    "data.record.Target": renamed("target"),
}
