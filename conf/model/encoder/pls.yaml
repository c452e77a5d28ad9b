# The scores of multiway PLS.
_target_: softsensor.models.neural.batch.encoders.PlsEncoder
latent: 3
