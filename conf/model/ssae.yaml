# A stacked autoencoder, pretrained on all rows and tuned on the labelled ones.
defaults:
  - common/stacked@_here_
  - _self_
name: ssae
epochs: 250
warmup_share: 0.08
network:
  _target_: softsensor.models.neural.ssae.Ssae
  pretrain_epochs: 10
  pretrain_rate: 1e-2
  decoder_output: ${paper:tanh,linear}
