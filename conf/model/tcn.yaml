# A temporal convolutional network over the window.
defaults:
  - common/network@_here_
  - _self_
name: tcn
network:
  _target_: softsensor.models.neural.sequence.tcn.Tcn
  steps: 27  # a longer window is averaged down to this many rows
  hidden: 32
  kernel: 3
