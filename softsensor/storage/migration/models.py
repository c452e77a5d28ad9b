"""Formats 1 and 2 of the closed-form models."""

import math
from typing import Any

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node


def _target_scale(fields: dict[str, Any]) -> Node:
    """log=true was a plain logarithm, capped at e^30 times the usual result."""
    if fields["target"].fields["log"]:
        limits = {"offset": 0.0, "low": 1e-300, "high": math.exp(fields["centre"] + 30)}
        fields = fields | {"logarithm": Node("logarithm", limits)}
    return Node("target_scale", fields)


UPGRADES: dict[str, Upgrade] = {
    "features.target.TargetScale": _target_scale,
    "models.mean.Constant": renamed("constant"),
    "models.lagged.Lagged": renamed("linear", response="weights"),
    "models.trees.Forest": renamed("forest"),
    "models.dynamic_gp.GpPredictor": renamed(
        "dynamic_gp",
        to_places="to_embedding",
        landmarks="inducing_points",
        from_landmarks="from_nystrom",
    ),
    "models.auto.Blend": renamed("blend"),
    "models.auto.LearningBlend": renamed("learning_blend"),
}
