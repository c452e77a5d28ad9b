# For batches: an autoencoder, then a Bayesian network.
defaults:
  - encoder: compact
  - regressor: bnn
  - _self_

name: ae_bnn
_target_: softsensor.models.batch.latent.LatentModel
members: 5  # chains, each checked on its own share of the batches; 1: one chain on them all
