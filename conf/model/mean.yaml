# The mean of the training results.
defaults:
  - batch: mean
  - _self_
name: mean
_target_: softsensor.models.mean.Mean
