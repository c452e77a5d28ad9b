# For batches: multiway PLS scores, then a Gaussian process.
defaults:
  - encoder: pls
  - regressor: gp
  - _self_

name: mpls_gp
_target_: softsensor.models.batch.latent.LatentModel
members: 5  # chains, each checked on its own share of the batches; 1: one chain on them all
