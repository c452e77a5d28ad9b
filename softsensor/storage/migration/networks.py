"""Formats 1 and 2 of the networks, which kept layers' descriptions apart from their weights."""

from typing import Any

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node

Fields = dict[str, Any]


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


UPGRADES: dict[str, Upgrade] = {
    "features.window_inputs.WindowInputs": renamed("window_inputs"),
    "models.sssmm.StudentMixture": renamed("student_mixture"),
    "models.sssmm.SssmmPredictor": renamed("sssmm"),
    "models.ensemble.EnsemblePredictor": _ensemble,
    "models.batch.bnn.BnnPredictor": _bnn,
    "models.batch.encoders.NetworkCode": _network_code,
    "models.batch.encoders.Projection": renamed("projection"),
    "models.batch.hnn.HnnPredictor": _hnn,
}
