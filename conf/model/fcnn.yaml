# A fully connected network on the labelled rows.
defaults:
  - common/stacked@_here_
  - _self_
name: fcnn
network:
  _target_: softsensor.models.neural.fcnn.Fcnn
