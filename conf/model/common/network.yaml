# For any nn.Module on a continuous process. ${paper:A,B} is A under protocol=paper, else B.
_target_: softsensor.models.neural.ensemble.Ensemble
members: ${paper:1,5}
weighting: equal  # or precision: by each member's inverse predicted variance
epochs: 300
most_steps: 500  # many labels get fewer epochs
warmup_share: 0.1
rate: 1e-2
least_rate: 1e-4
batch_size: 64
weight_decay: 0.1
network:
  _partial_: true  # each member constructs its own
