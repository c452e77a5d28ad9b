# Multiway PLS, with the number of components chosen by cross-validation.
_target_: softsensor.models.batch.baselines.MultiwayPls
most_components: 10
