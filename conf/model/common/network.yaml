# What the continuous networks share. ${paper:A,B} is A under protocol=paper, and B elsewhere.
_target_: softsensor.models.neural.ensemble.Ensemble
members: ${paper:1,5}
weighting: equal  # or precision: by each member's inverse predicted variance
epochs: 300
most_steps: ${paper:null,3000}  # long records get fewer epochs
warmup_share: 0.2
rate: 1e-2
least_rate: 1e-4
batch_size: 200
weight_decay: ${paper:0.0,0.3}
inputs:
  _target_: softsensor.models.neural.inputs.Inputs
  spans: 12
  most: 40
  whitening: 0.25
network:
  widths: null  # the encoder's layers, then the latent size; null: from the data
