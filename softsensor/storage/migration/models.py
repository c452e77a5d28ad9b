"""Formats 1 and 2 of the closed-form models."""

from softsensor.storage.migration.rules import Upgrade, renamed

UPGRADES: dict[str, Upgrade] = {
    "features.target.TargetScale": renamed("target_scale"),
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
