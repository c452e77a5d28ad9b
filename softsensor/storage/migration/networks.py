"""Formats 1 and 2 of the networks."""

from softsensor.storage.migration.rules import Upgrade, renamed

UPGRADES: dict[str, Upgrade] = {
    "training.state.State": renamed("checkpoint"),
    "features.window_inputs.WindowInputs": renamed("window_inputs"),
    "models.sssmm.StudentMixture": renamed("student_mixture"),
    "models.sssmm.SssmmPredictor": renamed("sssmm"),
    "models.layers.Mlp": renamed("mlp"),
    "models.ensemble.EnsemblePredictor": renamed("network_ensemble"),
    "models.network.Trained": renamed("trained"),
    "models.batch.bnn.BnnPredictor": renamed("bnn"),
    "models.batch.encoders.NetworkCode": renamed("network_code"),
    "models.batch.encoders.Projection": renamed("projection"),
    "models.batch.hnn.HnnPredictor": renamed("hnn"),
}
