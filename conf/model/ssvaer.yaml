# The semi-supervised VAE for regression.
defaults:
  - common/network@_here_
  - _self_
name: ssvaer
network:
  _target_: softsensor.models.ssvaer.Ssvaer
  learnt_variance: false
  reconstruction_weight: 1.0
  kl_weight: 1.0
  kl_warmup: 0  # epochs
  variation_weight: 1.0
  entropy_weight: 1.0
