# The scores of multiway PLS.
_target_: softsensor.models.batch.encoders.PlsEncoder
latent: 3
