"""Converts formats 1 and 2, which name classes by their Python paths, to the present one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from softsensor.storage.stored import Node

Fields = dict[str, Any]
Upgrade = Callable[[Fields], Node]  # from the old fields, whose own nodes are upgraded

_OFF = 8  # the status


def upgrade(node: Node) -> Node:
    """A plug-in's class stays as it is."""
    rule = _UPGRADES.get(node.id.removeprefix("softsensor."))
    return rule(node.fields) if rule and node.id.startswith("softsensor.") else node


def _renamed(id: str, /, **names: str) -> Upgrade:
    """The same content under this id. `names` maps old fields to new ones."""
    return lambda fields: Node(id, {names.get(name, name): fields[name] for name in fields})


def _sensor(fields: Fields) -> Node:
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
    fitted = _renamed("fitted_sensor", landmarks="fingerprints")(fields)
    return Node("continuous_sensor", {"fitted": fitted, "state": state, **own})


def _run_details(fields: Fields) -> Node:
    values = _renamed("", reliance="shares")(fields["values"]).fields
    return Node("run_details", fields | {"values": values})


def _feedback(fields: Fields) -> Node:
    fitted = {name: fields.pop(name) for name in ("residual", "guarded", "gap")}
    fields["times"] = fields["times"][:, [0, 1, 1]]  # when a result came was not kept
    return Node("feedback", fields | {"model": Node("feedback_model", fitted)})


def _target_scale(fields: Fields) -> Node:
    """log=true was a plain logarithm, capped at e^30 times the usual result."""
    if fields["target"].fields["log"]:
        limits = {"offset": 0.0, "low": 1e-300, "high": math.exp(fields["centre"] + 30)}
        fields = fields | {"logarithm": Node("logarithm", limits)}
    return Node("target_scale", fields)


def _module(kind: str, settings: Fields, tensors: Fields) -> Node:
    architecture = Node("architecture", {"kind": kind, "settings": settings})
    return Node("module", {"architecture": architecture, "tensors": tensors})


def _tensors(layers: Node, weights: Fields, prefix: str = "") -> Fields:
    """The weights of these layers, with `prefix` in place of the layers' name."""
    old = f"{layers.fields['name']}."
    return {prefix + key.removeprefix(old): w for key, w in weights.items() if key.startswith(old)}


def _arguments(layers: Node) -> Fields:
    return {key: layers.fields[key] for key in ("widths", "hidden", "output")}


def _mlp(layers: Node, weights: Fields) -> Node:
    return _module("mlp", _arguments(layers), _tensors(layers, weights))


def _ensemble(old: Fields) -> Node:
    settings: Fields = {"linear_skip": True}
    tensors = {"slopes": old["ridge"][:, None, :-1], "intercept": old["ridge"][:, None, -1:]}
    for part in ("encoder", "mean", "log_variance"):
        if layers := old[part]:
            settings[part] = tuple(_arguments(layers).values())
            prefix = "encoder." if part == "encoder" else f"quality_{part}."
            tensors |= _tensors(layers, old["weights"], prefix)
    fields = {key: old[key] for key in ("variance", "weighting", "inputs", "latent_map")}
    networks = (_module("quality_network", settings, tensors),)
    return Node("network_ensemble", fields | {"networks": networks})


def _hnn(old: Fields) -> Node:
    layers = old["layers"]
    tensors = _tensors(layers, old["weights"], "layers.")
    network = _module("hnn_network", {"widths": layers.fields["widths"]}, tensors)
    return Node("hnn", {"network": network})


def _bnn(old: Fields) -> Node:
    return Node("bnn", {"draws": _mlp(old["layers"], old["draws"]), "noise": old["noise"]})


def _network_code(old: Fields) -> Node:
    network = _mlp(old["encoder"], old["weights"])
    return Node("network_code", {"axes": old["axes"], "network": network})


def _batch_sensor(fields: Fields) -> Node:
    node = _renamed("batch_sensor", mistyped="typos", reliance="shares")(fields)
    ending = node.fields.pop("ending")
    return Node(node.id, node.fields | {"endings": (ending,) if ending else ()})


def _batch_blend(fields: Fields) -> Node:
    """It had one variance, in place of its members' own."""
    variance = {"variance": fields["variance"]}
    members = tuple(Node(member.id, member.fields | variance) for member in fields["members"])
    return Node("blend", {"members": members, "shares": fields["shares"]})


_UPGRADES: dict[str, Upgrade] = {
    # The continuous sensor and the data's types
    "sensor.model.Model": _renamed("continuous_model"),
    "sensor.history.History": _renamed("history"),
    "sensor.intake.Intake": _renamed("stream_preprocessor", gridder="resampler"),
    "sensor.continuous.ContinuousSensor": _sensor,
    "sensor.health.Health": _renamed("health"),
    "sensor.landmarks.Landmarks": _renamed("row_fingerprints"),
    "evaluation.run_folder.Details": _run_details,
    "deploy.live.state.Inbox": _renamed("lab_inbox"),
    "deploy.live.state.LiveState": _renamed("live_state"),
    "features.grid.Grid": _renamed("grid"),
    "features.grid.Gridder": _renamed("resampler"),
    "data.record.Clock": _renamed("clock"),
    "data.record.Lab": _renamed("lab"),
    "data.record.Running": _renamed("running"),
    "data.record.Target": _renamed("target"),
    # The lab feedback
    "sensor.calibration.Calibration": _renamed("calibration"),
    "sensor.desk.Desk": _renamed("lab_corrector", suspects="typos"),
    "sensor.kalman.Belief": _renamed("kalman_state"),
    "sensor.feedback.State": _renamed(
        "feedback_state", belief="kalman", suspect="typo", surprise="innovation"
    ),
    "sensor.feedback.Feedback": _feedback,
    "models.residual.Residual": _renamed("residual"),
    # The closed-form models
    "features.target.TargetScale": _target_scale,
    "models.mean.Constant": _renamed("constant"),
    "models.lagged.Lagged": _renamed("linear", response="weights"),
    "models.trees.Forest": _renamed("forest"),
    "models.dynamic_gp.GpPredictor": _renamed(
        "dynamic_gp",
        to_places="to_embedding",
        landmarks="inducing_points",
        from_landmarks="from_nystrom",
    ),
    "models.auto.Blend": _renamed("blend"),
    "models.auto.LearningBlend": _renamed("learning_blend"),
    # The networks, which kept their layers' descriptions apart from their weights
    "features.window_inputs.WindowInputs": _renamed("window_inputs"),
    "models.sssmm.StudentMixture": _renamed("student_mixture"),
    "models.sssmm.SssmmPredictor": _renamed("sssmm"),
    "models.ensemble.EnsemblePredictor": _ensemble,
    "models.batch.bnn.BnnPredictor": _bnn,
    "models.batch.encoders.NetworkCode": _network_code,
    "models.batch.encoders.Projection": _renamed("projection"),
    "models.batch.hnn.HnnPredictor": _hnn,
    # Batch sensors and their models
    "sensor.batch.ending.Ending": _renamed("batch_ending"),
    "sensor.batch.region.Region": _renamed("batch_region"),
    "sensor.batch.sensor.BatchSensor": _batch_sensor,
    "sensor.batch.stage.Inputs": lambda fields: Node(
        "stage_inputs", fields | {"ignored_gaps": 0.2}
    ),
    "sensor.batch.stage.Stage": lambda fields: Node("stage", fields | {"harmless": 0.0}),
    "features.batch.unfolding.Layout": _renamed("batch_layout"),
    "features.batch.unfolding.Scaling": _renamed("batch_scaling"),
    "features.batch.unfolding.Segments": _renamed("batch_segments"),
    "features.batch.alignment.Alignment": _renamed("batch_alignment"),
    "models.batch.latent.Encoding": _renamed("encoding"),
    "models.batch.latent.Chain": _renamed("chain"),
    "models.batch.latent.Ensemble": _renamed("chain_ensemble"),
    "models.batch.gp.GpPredictor": _renamed("exact_gp"),
    "models.batch.auto.Blend": _batch_blend,
    "models.batch.baselines.Linear": _renamed("linear"),
    "models.batch.relevance.Terms": _renamed("additive_terms"),
    "models.batch.relevance.Additive": _renamed("additive"),
    "models.batch.similarity.KernelSum": _renamed("kernel_sum"),
}
