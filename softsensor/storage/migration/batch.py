"""Formats 1 and 2 of batch sensors and models."""

from typing import Any

from softsensor.storage.migration.rules import Upgrade, renamed
from softsensor.storage.stored import Node


def _sensor(fields: dict[str, Any]) -> Node:
    node = renamed("batch_sensor", mistyped="typos", reliance="shares")(fields)
    ending = node.fields.pop("ending")
    return Node(node.id, node.fields | {"endings": (ending,) if ending else ()})


def _blend(fields: dict[str, Any]) -> Node:
    """It had one variance, in place of its members' own."""
    variance = {"variance": fields["variance"]}
    members = tuple(Node(member.id, member.fields | variance) for member in fields["members"])
    return Node("blend", {"members": members, "shares": fields["shares"]})


UPGRADES: dict[str, Upgrade] = {
    "sensor.batch.ending.Ending": renamed("batch_ending"),
    "sensor.batch.region.Region": renamed("batch_region"),
    "sensor.batch.sensor.BatchSensor": _sensor,
    "sensor.batch.stage.Inputs": lambda fields: Node(
        "stage_inputs", fields | {"ignored_gaps": 0.2}
    ),
    "sensor.batch.stage.Stage": lambda fields: Node("stage", fields | {"harmless": 0.0}),
    "features.batch.unfolding.Layout": renamed("batch_layout"),
    "features.batch.unfolding.Scaling": renamed("batch_scaling"),
    "features.batch.unfolding.Segments": renamed("batch_segments"),
    "features.batch.alignment.Alignment": renamed("batch_alignment"),
    "models.batch.latent.Encoding": renamed("encoding"),
    "models.batch.latent.Chain": renamed("chain"),
    "models.batch.latent.Ensemble": renamed("chain_ensemble"),
    "models.batch.gp.GpPredictor": renamed("exact_gp"),
    "models.batch.auto.Blend": _blend,
    "models.batch.baselines.Linear": renamed("linear"),
    "models.batch.relevance.Terms": renamed("additive_terms"),
    "models.batch.relevance.Additive": renamed("additive"),
    "models.batch.similarity.KernelSum": renamed("kernel_sum"),
}
