# A transformer encoder over the window.
defaults:
  - common/network@_here_
  - _self_
name: transformer
network:
  _target_: softsensor.models.neural.sequence.transformer.Transformer
  steps: 16  # a longer window is averaged down to this many rows
  hidden: 16
  layers: 1
  heads: 2
  dropout: 0.0
