# For batches: an autoencoder, then a heteroscedastic noise network.
defaults:
  - encoder: compact
  - regressor: hnn
  - _self_

name: ae_hnn
_target_: softsensor.models.batch.latent.LatentModel
members: 5  # chains, each checked on its own share of the batches; 1: one chain on them all
