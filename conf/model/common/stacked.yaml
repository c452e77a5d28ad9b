# What the first paper's networks share.
defaults:
  - network@_here_
  - _self_
most_steps: ${paper:null,3000}  # long records get fewer epochs
warmup_share: 0.2
batch_size: 200
weight_decay: ${paper:0.0,0.3}
inputs:
  _target_: softsensor.models.neural.inputs.Inputs
  spans: 12
  most: 40
  whitening: 0.25
network:
  widths: null  # the encoder's layers, then the latent size; null: from the data
