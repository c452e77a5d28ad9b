# Gated recurrent units over the window.
defaults:
  - common/network@_here_
  - _self_
name: gru
network:
  _target_: softsensor.models.neural.sequence.gru.Gru
  steps: 16  # a longer window is averaged down to this many rows
  hidden: 32
  layers: 1
