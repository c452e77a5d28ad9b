# A long short-term memory network over the window.
defaults:
  - common/network@_here_
  - _self_
name: lstm
network:
  _target_: softsensor.models.neural.sequence.lstm.Lstm
  steps: 16  # a longer window is averaged down to this many rows
  hidden: 32
  layers: 1
