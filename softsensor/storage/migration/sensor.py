"""Formats 1 and 2 of the continuous sensor and its data types."""

from typing import Any

import numpy as np

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node

_OFF = 8  # the status


def _sensor(fields: dict[str, Any]) -> Node:
    grid = fields["intake"].fields["resampler"].fields["grid"].fields
    window, model = grid["window"], fields["model"].fields
    columns = fields["history"].fields["columns"]
    columns["times"] = grid["origin"] + columns["steps"] * grid["step"]
    columns["provisional"] = np.zeros(len(columns["steps"]), bool)
    columns["off"] = columns["status"] == _OFF
    columns["effect"] = np.where(columns["status"] > 0, np.inf, 0.0)
    doubts = columns.pop("doubt")  # of each point alone, where now it is that of its window
    lags = np.minimum(np.arange(window), columns["ages"][:, None])
    means = doubts.take(np.arange(len(doubts))[:, None] - lags, axis=0, mode="clip").mean(axis=1)
    columns["fault_variance"] = np.maximum(doubts, means)
    importance = np.sqrt(model["sensitivity"])
    response = np.tile(importance / window, (window, 1))
    warm_up = np.linalg.norm(importance) * (np.arange(window) < window - 1)
    model["effects"] = Node(
        "fault_effects", {"response": response, "warm_up": warm_up, "pooled": True}
    )
    columns["predicted"] = columns.pop("issued")
    parts = {"stream": "intake", "history": "history", "corrector": "desk"}
    state = Node("sensor_state", {new: fields.pop(old) for new, old in parts.items()})
    own = {name: fields.pop(name) for name in ("clock", "metrics")}
    fitted = renamed("fitted_sensor", landmarks="fingerprints")(fields)
    return Node("continuous_sensor", {"fitted": fitted, "state": state, **own})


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
