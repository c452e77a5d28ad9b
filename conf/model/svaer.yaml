# The supervised VAE for regression.
defaults:
  - common/stacked@_here_
  - _self_
name: svaer
network:
  _target_: softsensor.models.neural.svaer.Svaer
  learnt_variance: false
  reconstruction_weight: 1.0
  kl_weight: ${paper:1.0,0.05}
  kl_warmup: 0  # epochs
