# The semi-supervised VAE for regression.
defaults:
  - common/stacked@_here_
  - _self_
name: ssvaer
network:
  _target_: softsensor.models.neural.ssvaer.Ssvaer
  learnt_variance: false
  reconstruction_weight: 1.0
  generated_share: 1.0  # of that weight, for the reconstruction from the generated z
  kl_weight: ${paper:1.0,0.05}
  kl_warmup: 0  # epochs
  variation_weight: ${paper:1.0,0.05}
  entropy_weight: ${paper:1.0,0.0}
  linear_skip: ${paper:false,true}  # the mean adds to a ridge regression
